"""Find brief stalls that recur, cost a real share of the time, and are not the scheduler's doing."""

import numpy as np

from paceline.analysis.arrays import Positions, weighted_quantile_index
from paceline.analysis.slowdown.series import RECURRING_STALLS, StepSeries, is_stall, runs_of
from paceline.core.policy import POLICY
from paceline.storage.arrays import Floats, Mask

_SCHEDULER_SECONDS = 0.03  # the scheduler rarely holds a step up for longer
_OVERWHELMING_SHARE = 0.6  # of the time; stalls that cost so much count, whatever causes them
# Stalls are regular if this share of the gaps between them is within this tolerance of the median gap.
_REGULAR_SHARE, _GAP_TOLERANCE = 0.7, 0.1
# They are in one phase if it has this share of their extra time, and this much more than its share of a usual step.
_ONE_PHASE_SHARE, _ONE_PHASE_MARGIN = 0.85, 0.25


def costly_stalls(series: StepSeries) -> Mask:
    """Mark the stalls, or no step at all if they may be the machine's hiccups."""
    stalls = is_stall(series.seconds, series.level)
    if len(runs_of(stalls)) >= RECURRING_STALLS and _are_the_scripts(series, stalls):
        return stalls
    return np.zeros_like(stalls)


def _are_the_scripts(series: StepSeries, stalls: Mask) -> bool:
    excess = (series.seconds - series.level)[stalls]
    ordered = np.sort(excess)
    # The largest is capped at the next, so that one hiccup among small ones does not recur.
    capped = np.minimum(excess, ordered[-2])
    share = capped.sum() / (series.seconds.sum() - (excess - capped).sum())
    if share < POLICY.costly_share:
        return False
    if share > _OVERWHELMING_SHARE:
        return True
    # The many small ones that add up to little would hide the pattern of those that matter.
    large = excess >= ordered[weighted_quantile_index(ordered, 0.25)] / 2
    steps = np.flatnonzero(stalls)[large]
    if len(steps) < RECURRING_STALLS:
        return False
    is_long = bool(np.median(excess[large]) > _SCHEDULER_SECONDS)
    return is_long or _are_regular(steps) or _are_in_one_phase(series.phases, steps, stalls)


def _are_regular(steps: Positions) -> bool:
    gaps = np.diff(steps)
    if (gaps > 1).any():
        gaps = gaps[gaps > 1]  # neighbouring steps are one stall
    if len(gaps) < RECURRING_STALLS:
        return False
    return bool(np.mean(np.abs(gaps / np.median(gaps) - 1) < _GAP_TOLERANCE) >= _REGULAR_SHARE)


def _are_in_one_phase(phases: Floats, steps: Positions, stalls: Mask) -> bool:
    """The scheduler strikes where the time is; the script stalls in one place."""
    usual = phases[~stalls].mean(axis=0)
    extra = phases[steps].mean(axis=0) - usual
    worst = extra.argmax()
    return bool(extra[worst] / extra.sum() > max(_ONE_PHASE_SHARE, usual[worst] / usual.sum() + _ONE_PHASE_MARGIN))
