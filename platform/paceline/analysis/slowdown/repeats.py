"""Find a slowdown in a short series of means, such as one for each retraining, that may have been repeated.

The tests for steps do not fit here. They need a dozen entries and smooth over eleven, while such a series can have
three, each of which is already a mean. In return, repeats are evidence that a single run lacks.
"""

import math
from collections.abc import Sequence

import numpy as np

from paceline.analysis import statistics
from paceline.analysis.slowdown.series import SLOW_STRETCH_FACTOR, Contrast, end_to_start, lost_share, span, split_at
from paceline.core.policy import POLICY
from paceline.core.values import Interval
from paceline.storage.arrays import Floats

_BATCHES = 5  # neighbouring entries share the machine's noise, so one series gives only a few samples
_LEAST_START_SHARE = 0.8  # of the fastest early entry, for the start of a fitted line
_UNMISTAKABLE_GROWTH = 1.6  # in every repeat; it counts even where the repeats' slopes differ widely
_CONFIRMED_GROWTH = 1.2  # enough where the steps themselves showed a rise that is not the machine's
_LONG_SERIES = 20  # without repeats, a small climb counts only over so many entries
_CLIFF_FEWEST_ENTRIES = 6  # in a shorter series every rise is made in a jump or two
_SUDDEN_SHARE = 0.75  # of the whole rise, in logarithms, that a cliff makes at once
_FEWEST_SLOW_ENTRIES = 2  # one can be chance


def fitted_line(x: Floats, y: Floats) -> tuple[float, float]:
    """The level at the start, and the slope."""
    slope, level = np.polyfit(x, y, 1)
    # A curve that bends upwards drags a straight line's start below anything that was measured.
    fastest_early = float(y[: max(1, len(y) // 5)].min())
    return max(float(level), _LEAST_START_SHARE * fastest_early), float(slope)


def growth_per_entry(repeats: Sequence[Floats]) -> Interval:
    """The slope as a share of the first entry, with its interval."""
    lines = [fitted_line(np.arange(len(series), dtype=float), series) for series in repeats]
    return statistics.mean_interval([slope / level for level, slope in lines]) or _growth_within(repeats[0])


def _growth_within(series: Floats) -> Interval:
    batches = np.array_split(np.arange(len(series)), min(_BATCHES, len(series)))
    x = np.array([batch.mean() for batch in batches])
    y = np.array([series[batch].mean() for batch in batches])
    level, slope = fitted_line(x, y)
    residuals = y - y.mean() - slope * (x - x.mean())
    degrees = len(x) - 2
    standard_error = math.sqrt((residuals**2).sum() / degrees / ((x - x.mean()) ** 2).sum())
    margin = statistics.t_quantile(degrees) * standard_error
    return Interval(slope / level, (slope - margin) / level, (slope + margin) / level)


def repeated_rise(repeats: Sequence[Floats], *, confirmed: bool) -> Contrast | None:
    typical = np.median(repeats, axis=0)
    if not _has_risen(repeats, typical, confirmed):
        return None
    count = len(typical)
    fifth, tenth = max(1, count // 5), max(1, count // 10)
    logs = np.log(typical)
    jump = max(np.median(logs[i : i + 2]) - np.median(logs[max(0, i - 2) : i]) for i in range(1, count))
    if count >= _CLIFF_FEWEST_ENTRIES and jump >= _SUDDEN_SHARE * np.log(end_to_start(typical, 10)):
        halfway = np.sqrt(np.median(typical[:fifth]) * typical[-fifth:].mean())
        onset = int(np.flatnonzero(typical < halfway)[-1]) + 1
        return split_at(count, min(onset, count - 1), sudden=True)
    onset = int(np.argmax(typical > POLICY.lasting_change * typical[0]))
    return Contrast(span(count, count - tenth, count), span(count, 0, tenth), onset)


def _has_risen(repeats: Sequence[Floats], typical: Floats, confirmed: bool) -> bool:
    fifth = max(1, len(typical) // 5)
    least_growth = min(end_to_start(series, 5) for series in repeats)
    lasting_growth = float(np.median(typical[-max(2, fifth) :]) / np.median(typical[:fifth]))
    if min(least_growth, lasting_growth) >= POLICY.beyond_noise:
        return True
    if confirmed and lasting_growth >= _CONFIRMED_GROWTH:
        return True
    slope = growth_per_entry(repeats)
    if len(repeats) > 1:  # noise does not recur at the same entry in every repeat
        return least_growth >= (POLICY.lasting_change if slope.low > 0 else _UNMISTAKABLE_GROWTH)
    return len(typical) >= _LONG_SERIES and slope.low > slope.value / 2 and lasting_growth >= POLICY.lasting_change


def slow_entries(typical: Floats) -> Contrast | None:
    slow = typical > SLOW_STRETCH_FACTOR * np.quantile(typical, 0.25)
    if slow.sum() >= _FEWEST_SLOW_ENTRIES and lost_share(typical, ~slow) >= POLICY.costly_share:
        return Contrast(slow, ~slow, int(slow.argmax()))
    return None
