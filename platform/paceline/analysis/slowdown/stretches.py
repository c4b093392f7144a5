"""Find slow stretches from which a run recovers, as a busy neighbour causes them."""

import numpy as np

from paceline.analysis.slowdown.series import (
    SHORTEST_STRETCH_SECONDS,
    SLOW_STRETCH_FACTOR,
    Contrast,
    StepSeries,
    runs_of,
)
from paceline.core.policy import POLICY
from paceline.storage.arrays import Floats

_FAST_QUANTILE = 0.15  # gives the run's own speed, even if most of it is slow
_SHORTEST_STRETCH_STEPS = 5  # shorter ones are stalls
_RECOVERED_FACTOR, _RECOVERED_STEPS = 1.6, 6  # it has recovered after so many steps within this factor of fast
_ENDLESS_SHARE = 0.8  # of the slow time; with more in a stretch that never ends, it is a decay or a cliff
_SEVERE_SLOWDOWN = 5  # no noise looks like this, so it counts at half the usual cost
_SINGLE_STRETCH_LOST_SECONDS = 1.0  # any machine has one moment that costs less


def slow_stretches(series: StepSeries) -> Contrast | None:
    seconds, level = series.seconds, series.level
    fast_seconds = float(np.quantile(level, _FAST_QUANTILE))
    stretches = _find_stretches(series, fast_seconds)
    if not stretches or not _recovers(level[stretches[0][1] :], fast_seconds):
        return None
    slow = np.zeros(len(seconds), bool)
    for start, stop in stretches:
        slow[start:stop] = True
    last_start, last_stop = stretches[-1]
    ends_slow = not _recovers(level[last_stop:], fast_seconds)
    if ends_slow and seconds[last_start:].sum() > _ENDLESS_SHARE * seconds[slow].sum():
        return None

    fast = ~slow & (level < POLICY.beyond_noise * fast_seconds)
    slowdown = seconds[slow].mean() / seconds[fast].mean()
    lost_seconds = seconds[slow].sum() * (1 - 1 / slowdown)
    least_share = POLICY.costly_share if slowdown < _SEVERE_SLOWDOWN else POLICY.costly_share / 2
    if slowdown < SLOW_STRETCH_FACTOR or lost_seconds / seconds.sum() < least_share:
        return None
    if len(stretches) == 1 and lost_seconds < _SINGLE_STRETCH_LOST_SECONDS:
        return None
    return Contrast(slow, fast, onset=stretches[0][0])


def _find_stretches(series: StepSeries, fast_seconds: float) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for start, stop in runs_of(series.level > SLOW_STRETCH_FACTOR * fast_seconds):
        if joined and not _recovers(series.level[joined[-1][1] : start], fast_seconds):
            joined[-1] = joined[-1][0], stop
        else:
            joined.append((start, stop))
    stretches = [
        (start, stop)
        for start, stop in joined
        if stop - start >= _SHORTEST_STRETCH_STEPS and series.seconds[start:stop].sum() >= SHORTEST_STRETCH_SECONDS
    ]
    if stretches and not _recovers(series.level[: stretches[0][0]], fast_seconds):
        return stretches[1:]  # slow from the start is warm-up
    return stretches


def _recovers(level: Floats, fast_seconds: float) -> bool:
    return int((level < _RECOVERED_FACTOR * fast_seconds).sum()) >= _RECOVERED_STEPS
