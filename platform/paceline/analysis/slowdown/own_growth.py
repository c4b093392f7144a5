"""Tell a small growth of the script's own from a machine that slows down.

A slower machine stretches every phase of a step alike. So the step is measured against one of its own phases, which
stands for the machine's speed, or by a GPU's clock, which does not follow the host's.
"""

from dataclasses import dataclass

import numpy as np

from paceline.analysis.arrays import Positions, two_digits
from paceline.analysis.slowdown.series import STEADY_ORDER, StepSeries, kendall_tau, windows
from paceline.core.policy import POLICY
from paceline.storage.arrays import Floats, Mask

_FEWEST_WINDOWS = 8  # two in each quarter
_UNDISTURBED_QUANTILE = 0.25  # the lower quartile shrugs off interference
_LEAST_REFERENCE_SHARE = 0.05  # of the step; a smaller phase is timed too roughly to stand for the machine

# A trend is smaller than any shape, so it takes more steps, a larger reference phase and a stricter order.
_TREND_WINDOWS, _TREND_FEWEST_STEPS = 20, 200
_TREND_REFERENCE_SHARE = 0.1
_TREND_ORDER = 0.8


@dataclass(frozen=True)
class SmallTrend:
    """A rise that is still too small to be a shape, and where it leads."""

    rise: float  # of the step time, over the steps that were seen
    doubles_at_step: int  # if it goes on in a straight line


def _undisturbed(parts: list[Floats]) -> Floats:
    return np.array([np.quantile(part, _UNDISTURBED_QUANTILE, axis=0) for part in parts])


def _reference_phases(phases: Floats, early: Floats, least_share: float) -> Positions:
    """The phases that can stand for the machine: they are in every window, and were not tiny at the start."""
    return np.flatnonzero((phases.min(axis=0) > 0) & (early >= least_share * early.sum()))


def outgrows_steadiest_phase(series: StepSeries, edges: Positions, stalls: Mask) -> bool:
    if series.phases.shape[1] == 1 or len(edges) <= _FEWEST_WINDOWS:
        return False
    parts = windows(series.seconds, edges)
    # The lower quartile would hide stalls too.
    totals = np.array([part.mean() for part in parts]) if stalls.any() else _undisturbed(parts)
    phases = _undisturbed(windows(series.phases, edges))
    quarter = len(totals) // 4
    early, late = np.median(phases[:quarter], axis=0), np.median(phases[-quarter:], axis=0)
    references = _reference_phases(phases, early, _LEAST_REFERENCE_SHARE)
    if not len(references):
        return False
    steadiest = references[(late[references] / early[references]).argmin()]
    relative = totals / phases[:, steadiest]
    first, last = relative[:quarter], relative[-quarter:]
    are_apart = np.quantile(last, 0.1) > np.quantile(first, 0.9)
    return bool(are_apart and np.median(last) / np.median(first) >= POLICY.own_change)


def gpu_work_grows(gpu_busy: Floats | None, edges: Positions, step_seconds: float) -> bool:
    """A kernel's time has next to no noise, so a small, steady rise counts."""
    if gpu_busy is None or len(edges) <= _FEWEST_WINDOWS or np.isnan(gpu_busy).any():
        return False
    levels = np.array([np.median(part) for part in windows(gpu_busy, edges)])
    growth = np.median(levels[-3:]) - np.median(levels[:3])
    return bool(growth >= (POLICY.lasting_change - 1) * step_seconds and kendall_tau(levels) >= STEADY_ORDER)


def small_trend(phase_seconds: Floats, step_count: int) -> SmallTrend | None:
    """Find a trend in the judged steps of a steady run that made `step_count` steps in all."""
    if len(phase_seconds) < _TREND_FEWEST_STEPS:
        return None
    phases = _undisturbed(np.array_split(phase_seconds, _TREND_WINDOWS))
    totals = phases.sum(axis=1)
    quarter = _TREND_WINDOWS // 4
    # A phase that gets faster would make the rest seem to grow, so the total has to rise too.
    if totals[-quarter:].min() <= totals[:quarter].min():
        return None
    rise = 0.0
    for phase in _reference_phases(phases, phases[0], _TREND_REFERENCE_SHARE):
        relative = totals / phases[:, phase]
        if kendall_tau(relative) >= _TREND_ORDER:
            rise = max(rise, _median_slope(relative) * _TREND_WINDOWS / float(np.median(relative[:3])))
    if rise < POLICY.smallest_trend:
        return None
    return SmallTrend(rise, two_digits(step_count / rise))


def _median_slope(values: Floats) -> float:
    """The Theil-Sen estimate, which a few disturbed windows do not move."""
    earlier, later = np.triu_indices(len(values), 1)
    return float(np.median((values[later] - values[earlier]) / (later - earlier)))
