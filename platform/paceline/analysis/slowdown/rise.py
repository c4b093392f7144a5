"""Find a slowdown that lasts to the end of a run, and tell a sudden one (a cliff) from a gradual one (a decay)."""

from dataclasses import dataclass

import numpy as np

from paceline.analysis.arrays import TINY, Positions
from paceline.analysis.slowdown.own_growth import gpu_work_grows, outgrows_steadiest_phase
from paceline.analysis.slowdown.series import (
    SHORTEST_STRETCH_SECONDS,
    STEADY_ORDER,
    Contrast,
    StepSeries,
    kendall_tau,
    rolling_median,
    span,
    split_at,
    windows,
)
from paceline.core.policy import POLICY
from paceline.storage.arrays import Floats, Mask

_FEWEST_WINDOWS, _MOST_WINDOWS, _WINDOW_STEPS = 4, 40, 6
_FEWEST_SIDE_STEPS = 5  # on either side of a cliff; fewer have no reliable median
_LAST_WINDOW_FACTOR = 1.5  # times the window before it, at most: a hiccup at the very end is no rise
_LATER_START_PENALTY = 1.1  # for each window skipped, so that a lucky dip is not taken for the end of warm-up
# A decay has begun once it has made this share of its rise, or has added this share of the first step time.
_ONSET_SHARE_OF_RISE, _ONSET_SHARE_OF_START = 0.15, 0.5

# Over minutes, drift goes both ways and a leak does not. So a small rise counts if it is this long and this orderly.
_LONG_RUN_SECONDS, _LONG_RUN_WINDOWS, _LONG_RUN_ORDER = 60, 20, 0.85

_HUGE_JUMP = 2 * POLICY.beyond_noise  # a cliff however late it comes, and whatever else rises
_SUDDEN_SHARE = 0.7  # of the whole rise, in logarithms, that a cliff makes at once
_FLAT_FACTOR = 1.5  # the steps after a cliff rise by less
_CLIMB_PARTS, _CLIMB_FEWEST_STEPS = 8, 24
_STEEP_CLIMB_ORDER = 0.45  # Kendall's tau that is enough for a climb that is also beyond noise
_FLOOR_PARTS, _FLOOR_ORDER = 16, 0.65


@dataclass(frozen=True)
class _Windows:
    """A run cut into windows, and the step times at which it starts and ends."""

    edges: Positions
    means: Floats
    smooth: Floats
    tenth: int  # the number of windows in a tenth of the run
    first: int  # the window in which warm-up is over

    @property
    def start_seconds(self) -> float:
        return float(self.smooth[self.first : self.first + self.tenth].mean())

    @property
    def end_seconds(self) -> float:
        return float(self.smooth[-self.tenth :].mean())

    @property
    def growth(self) -> float:
        return float(np.divide(self.end_seconds, self.start_seconds))


@dataclass(frozen=True)
class _Jump:
    """The step at which a single jump fits a run best."""

    step: int
    before_seconds: float
    after_seconds: float
    stays: bool  # the run is still slow at its end
    is_huge: bool


def lasting_rise(series: StepSeries, stalls: Mask) -> Contrast | None:
    count = len(series.seconds)
    edges = _window_edges(count, stalls)
    if len(edges) <= _FEWEST_WINDOWS:
        return None
    run = _in_windows(series.seconds, edges)
    jump = _best_jump(series)
    has_risen = _has_risen(series, run, stalls)
    if not (has_risen or jump.is_huge):
        return None
    if _is_cliff(series, run, jump, has_risen):
        return split_at(count, jump.step, sudden=True)
    if not has_risen:
        return split_at(count, jump.step, sudden=False)
    slow = span(count, edges[-run.tenth - 1], edges[-1])
    fast = span(count, edges[run.first], edges[run.first + run.tenth])
    return Contrast(slow, fast, min(_decay_onset(run), count - 1))


def floor_rises(level: Floats) -> bool:
    """Whether the best step time gets worse and worse, as it does when slow stretches lie on top of a decay."""
    floors = np.array([part.min() for part in np.array_split(level, min(_FLOOR_PARTS, len(level)))])
    return kendall_tau(floors) >= _FLOOR_ORDER and bool(floors[-2:].min() >= POLICY.beyond_noise * floors.min())


def _window_edges(count: int, stalls: Mask) -> Positions:
    """Equal windows. Where stalls recur, each window ends on one, so that all hold their fair share."""
    window_count = int(np.clip(count // _WINDOW_STEPS, _FEWEST_WINDOWS, _MOST_WINDOWS))
    stall_ends = np.flatnonzero(stalls) + 1
    if len(stall_ends):
        window_count = min(window_count, max(_FEWEST_WINDOWS, len(stall_ends)))
    edges = np.linspace(0, count, window_count + 1).astype(np.intp)
    if len(stall_ends):
        nearest = stall_ends[np.abs(stall_ends[:, None] - edges[1:]).argmin(axis=0)]
        edges[1:] = np.where(np.abs(nearest - edges[1:]) <= count / window_count, nearest, edges[1:])
    return np.unique(edges)


def _in_windows(seconds: Floats, edges: Positions) -> _Windows:
    means = np.array([part.mean() for part in windows(seconds, edges)])
    smooth = rolling_median(means, 3)
    smooth[0] = min(means[0], smooth[1])
    smooth[-1] = min(means[-1], _LAST_WINDOW_FACTOR * means[-2])
    tenth = max(1, round(len(means) / 10))
    # Warm-up can outlast the first tenth, so the start is the fastest of the first three.
    starts = (0, tenth, 2 * tenth)
    first = min(starts, key=lambda start: smooth[start : start + tenth].mean() * _LATER_START_PENALTY**start)
    return _Windows(edges, means, smooth, tenth, first)


def _has_risen(series: StepSeries, run: _Windows, stalls: Mask) -> bool:
    if run.growth > 1 and gpu_work_grows(series.gpu_busy, run.edges, run.start_seconds):
        return True
    # One pause, such as a full collection, can be all that a short run loses; so it counts as the next longest step.
    pause_seconds = np.ptp(np.partition(series.seconds, -2)[-2:])
    lost_seconds = (run.means - run.start_seconds).clip(min=0) @ np.diff(run.edges) - pause_seconds
    if lost_seconds < SHORTEST_STRETCH_SECONDS / 2 or run.growth < POLICY.lasting_change:
        return False
    late_growth = np.median(run.smooth[-3 * run.tenth :]) / run.start_seconds
    if run.growth >= POLICY.beyond_noise and late_growth >= POLICY.own_change:
        return True
    if outgrows_steadiest_phase(series, run.edges, stalls):
        return True
    is_long = series.seconds.sum() > _LONG_RUN_SECONDS and len(run.means) >= _LONG_RUN_WINDOWS
    return bool(is_long and kendall_tau(run.means) >= _LONG_RUN_ORDER)


def _best_jump(series: StepSeries) -> _Jump:
    seconds, step = series.seconds, _change_point(series.level)
    before, after = float(np.median(seconds[:step])), float(np.median(seconds[step:]))
    steps_after = len(seconds) - step
    ending = seconds[-max(_FEWEST_SIDE_STEPS, steps_after // 5) :]
    stays = bool(np.median(ending) > np.sqrt(before * after))
    is_costly = (after - before) * steps_after >= 2 * SHORTEST_STRETCH_SECONDS
    return _Jump(step, before, after, stays, is_huge=stays and is_costly and after >= _HUGE_JUMP * before)


def _change_point(level: Floats) -> int:
    """Where one upward step fits the logarithm best."""
    logs = np.log(np.maximum(level, TINY))
    steps = np.arange(1, len(level))
    scores = -np.cumsum(logs - logs.mean())[:-1] / np.sqrt(steps * (len(level) - steps))
    margin = _FEWEST_SIDE_STEPS - 1
    return int(scores[margin:-margin].argmax()) + _FEWEST_SIDE_STEPS


def _is_cliff(series: StepSeries, run: _Windows, jump: _Jump, has_risen: bool) -> bool:
    seconds, level, step = series.seconds, series.level, jump.step
    count = len(seconds)
    # A few slow steps at the very end need a larger jump to be more than a hiccup.
    is_brief = count - step < count / 10
    if not jump.stays or (is_brief and not jump.is_huge):
        return False

    near = min(step, count - step, max(_FEWEST_SIDE_STEPS, count // 20))
    just_after = np.median(seconds[step : step + near])
    at_once = just_after / np.median(seconds[step - near : step])
    in_all = max(run.growth, np.divide(jump.after_seconds, jump.before_seconds))
    is_most_of_rise = np.log(at_once) >= _SUDDEN_SHARE * np.log(in_all)
    is_huge_then_flat = at_once >= _HUGE_JUMP and run.end_seconds <= _FLAT_FACTOR * just_after
    if not (is_most_of_rise or is_huge_then_flat):
        return False
    # Either side of a cliff is flat. A step time that keeps rising is a decay, however steeply or unevenly.
    if has_risen and (_climbs(level[step:], _FLAT_FACTOR) or _climbs(level[:step], POLICY.beyond_noise)):
        return False
    # On top of a decay, the start of a slow stretch looks like a jump; but the step time comes back.
    comes_back = np.quantile(level[step:], 0.1) < just_after / np.sqrt(at_once)
    return not (comes_back and floor_rises(level))


def _climbs(level: Floats, factor: float) -> bool:
    if len(level) < _CLIMB_FEWEST_STEPS:
        return False
    parts = np.array([np.median(part) for part in np.array_split(level, _CLIMB_PARTS)])
    rise = parts[-2:].max() / parts[:2].min()
    least_order = _STEEP_CLIMB_ORDER if rise >= POLICY.beyond_noise else STEADY_ORDER
    return bool(rise >= factor and kendall_tau(parts) >= least_order)


def _decay_onset(run: _Windows) -> int:
    rise = run.end_seconds - run.start_seconds
    margin = min(_ONSET_SHARE_OF_RISE * rise, _ONSET_SHARE_OF_START * run.start_seconds)
    still_fast = np.flatnonzero(run.smooth <= run.start_seconds + margin)
    return int(run.edges[still_fast[-1] + 1]) if len(still_fast) else 0
