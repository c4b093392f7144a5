"""The table of steps as users get it, in `Result.timeline` and steps.parquet. docs/formats.md lists its columns."""

import numpy as np
import pandas as pd

from paceline.probe.stream import PHASES
from paceline.storage.recording.info import RunInfo

_PUBLIC_NAMES = {"training": "training", "round": "retraining", "overlapped": "overlapped", "detailed": "detailed"}


@np.errstate(divide="ignore", invalid="ignore")
def public_steps(steps: pd.DataFrame, info: RunInfo, first_step: int = 0) -> pd.DataFrame:
    """Convert the internal table of steps to milliseconds, Unix time and the public column names."""
    internal = {name: column.to_numpy() for name, column in steps.items()}
    public = {
        "step": first_step + steps.index,
        "timestamp": info.started + internal["done"] - info.clock,
        "step_ms": 1000 * internal["seconds"],
        "rate": internal["samples"] / internal["seconds"],
        "samples": internal["samples"],
        "loss": internal["loss"],
    }
    for name in (*PHASES, "gpu_busy"):
        if name in internal:
            public[f"{name}_ms"] = 1000 * internal[name]
    for name, public_name in _PUBLIC_NAMES.items():
        if name in internal:
            public[public_name] = internal[name]
    return pd.DataFrame(public, index=steps.index)
