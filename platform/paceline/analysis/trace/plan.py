"""Choose the steps that a trial traces with torch.profiler."""

import numpy as np

from paceline.analysis.verdict import Verdict
from paceline.probe.spec import TracePlan
from paceline.storage.arrays import Mask

# A trace covers about so many seconds, and between so many steps. A longer one takes long to write and to read.
_SECONDS = 2.0
_FEWEST_STEPS, _MOST_STEPS = 2, 8


def plan_trace(verdict: Verdict, rare: Mask) -> TracePlan | None:
    """The first stretch of steps that is long enough and holds none of the `rare` ones, such as those that save."""
    usual = verdict.judged & ~rare
    if usual.sum() <= _FEWEST_STEPS:
        return None
    first = int(usual.argmax())
    wanted = int(np.clip(_SECONDS / float(verdict.seconds[usual].mean()), _FEWEST_STEPS, _MOST_STEPS))
    for count in range(wanted, _FEWEST_STEPS - 1, -1):
        length = count + 1  # the step before them warms the profiler up
        fits = np.convolve(~rare[first:], np.ones(length), "valid") == length
        if fits.any():
            start = int(verdict.numbers[first + fits.argmax()])
            return TracePlan(start=start, stop=start + length)
    return None
