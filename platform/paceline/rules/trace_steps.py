"""Tell whether something in a trace happens in most steps, for the rules on faults that recur."""

import numpy as np
import pandas as pd

from paceline.analysis.trace.evidence import TraceEvidence

_MIN_STEPS = 2  # what happens in one step may be warm-up


def count_steps_with(events: pd.DataFrame, trace: TraceEvidence) -> int:
    """Count the traced steps in which at least one of the events starts."""
    return len(np.unique(np.searchsorted(trace.steps.ends, events["start"], side="right")))


def is_most_steps(steps: int, trace: TraceEvidence) -> bool:
    return steps >= max(_MIN_STEPS, trace.step_count / 2)
