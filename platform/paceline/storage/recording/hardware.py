"""Read a recording's hardware.csv."""

import io
from pathlib import Path

import numpy as np
import pandas as pd


def read_hardware(path: Path) -> pd.DataFrame:
    """Read the samples whose lines are whole. Every column is a float, and NaN is not measured."""
    content = path.read_bytes() if path.exists() else b""
    whole_lines = content.rpartition(b"\n")[0]
    if not whole_lines.startswith(b"time,"):
        return pd.DataFrame({"time": np.empty(0)})
    table = pd.read_csv(io.BytesIO(whole_lines), on_bad_lines="skip", encoding_errors="replace")
    try:
        values = table.to_numpy(float)
    except ValueError:  # a damaged line
        values = table.apply(pd.to_numeric, errors="coerce").to_numpy(float)
    has_time = ~np.isnan(values[:, 0])
    return pd.DataFrame(values[has_time], columns=table.columns)
