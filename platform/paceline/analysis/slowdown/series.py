"""Primitives on a series of times, which every test for a slowdown is built from."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from paceline.analysis.arrays import Positions
from paceline.core.policy import POLICY
from paceline.storage.arrays import Floats, Mask

# Being descheduled once takes a few milliseconds. This is the shortest slow stretch that is more than that.
SHORTEST_STRETCH_SECONDS = 0.25
# A stretch is picked out for being slow, so it has to stand further out than a change that lasts.
SLOW_STRETCH_FACTOR = 1.15 * POLICY.beyond_noise
RECURRING_STALLS = 3  # two can be chance
STEADY_ORDER = 0.75  # Kendall's tau of a series that rises steadily
_LEVEL_STEPS = 11  # a median over so many ignores stalls of up to five steps


class Contrast(NamedTuple):
    """Where a series got slower: the entries that are slow, those to compare them with, and the first slow one."""

    slow: Mask
    fast: Mask
    onset: int
    sudden: bool = False


@dataclass(frozen=True)
class StepSeries:
    """The times of a run's steps."""

    seconds: Floats
    phases: Floats  # a column for each phase, in rows that add up to `seconds`
    gpu_busy: Floats | None  # a part of `seconds`
    level: Floats  # the usual time of the steps around each

    @classmethod
    def of(cls, seconds: Floats, phases: Floats | None, gpu_busy: Floats | None) -> "StepSeries":
        phases = seconds[:, None] if phases is None else phases
        return cls(seconds, phases, gpu_busy, rolling_median(seconds, _LEVEL_STEPS))


def rolling_median(values: Floats, width: int) -> Floats:
    medians: Floats = pd.Series(values).rolling(width, center=True, min_periods=1).median().to_numpy(copy=True)
    return medians


def windows(values: Floats, edges: Positions) -> list[Floats]:
    return [values[start:stop] for start, stop in pairwise(edges)]


def span(count: int, start: int, stop: int) -> Mask:
    mask = np.zeros(count, bool)
    mask[start:stop] = True
    return mask


def split_at(count: int, onset: int, *, sudden: bool) -> Contrast:
    """Contrast everything from `onset` on with everything before it."""
    slow = span(count, onset, count)
    return Contrast(slow, ~slow, onset, sudden)


def runs_of(mask: Mask) -> list[tuple[int, int]]:
    """The start and the stop of each run of true entries."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return list(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True))


def is_stall(seconds: Floats, usual_seconds: Floats | float) -> Mask:
    return seconds > POLICY.stall * usual_seconds


def end_to_start(values: Floats, parts: int) -> float:
    """The mean of the last of so many equal parts, over the mean of the first."""
    length = max(1, len(values) // parts)
    return float(values[-length:].mean() / values[:length].mean())


def lost_share(seconds: Floats, fast: Mask) -> float:
    """The share of all the time that would be saved if every entry took as long as the fast ones."""
    return max(0.0, float(1 - seconds[fast].mean() / seconds.mean()))


def kendall_tau(values: Floats) -> float:
    """1 if each value is above all before it, and 0 if there is no trend."""
    earlier, later = np.triu_indices(len(values), 1)
    return float(np.sign(values[later] - values[earlier]).mean())
