"""A cheap screen for a training that is still running. It decides only when the detector is worth its cost."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paceline.analysis.slowdown.series import RECURRING_STALLS, is_stall
from paceline.core.policy import POLICY
from paceline.storage.arrays import Floats

RECENT_WINDOWS = 100
_MOST_WINDOWS = 512  # of the whole run; the history is halved beyond this, so that memory stays bounded


class _Window(NamedTuple):
    mean_seconds: float
    seconds: float
    stalls: int
    stalled_seconds: float


class Signs(NamedTuple):
    """How far a run is towards a slowdown, where 1 is as much as the detector asks for."""

    recent: float  # within the recent windows
    overall: float  # against the whole run


class Screen:
    """Keeps a few numbers for each window of steps."""

    def __init__(self) -> None:
        self._recent: deque[_Window] = deque(maxlen=RECENT_WINDOWS)
        self._all_means: list[float] = []

    def add(self, seconds: Floats) -> None:
        stalls = seconds[is_stall(seconds, float(np.median(seconds)))]
        self._recent.append(_Window(seconds.mean(), seconds.sum(), len(stalls), stalls.sum()))
        if len(self._all_means) > _MOST_WINDOWS:
            self._all_means = self._all_means[::2]
        self._all_means.append(float(seconds.mean()))

    def signs(self) -> Signs:
        if not self._recent:
            return Signs(0.0, 0.0)
        latest = self._recent[-1]
        step_seconds = latest.mean_seconds
        if latest.stalls < RECURRING_STALLS:  # one long pause is no slowdown
            step_seconds *= 1 - latest.stalled_seconds / latest.seconds
        recent_rise = _rise(step_seconds, [window.mean_seconds for window in self._recent])
        return Signs(
            max(recent_rise, self._stalled_share() / POLICY.costly_share), _rise(step_seconds, self._all_means)
        )

    def _stalled_share(self) -> float:
        """The share of the recent time in stalls that recur. The worst window is left out, as it may be one pause."""
        stalled = sorted(window.stalled_seconds for window in self._recent)
        if sum(window.stalls for window in self._recent) < RECURRING_STALLS or not sum(stalled[:-1]):
            return 0.0
        return sum(stalled[:-1]) / (sum(window.seconds for window in self._recent) - stalled[-1])


def _rise(step_seconds: float, means: Sequence[float]) -> float:
    fast_seconds = sorted(means)[len(means) // 10]
    return step_seconds / fast_seconds / POLICY.beyond_noise
