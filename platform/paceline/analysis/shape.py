"""The shape of a series of step times: steady, decay, cliff, spikes or intermittent.

A shared machine changes speed by nearly 2x on its own, so timing alone counts only above that.
A smaller change counts when it is the script's own: one phase grew while another did not.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from paceline.core.policy import POLICY
from paceline.core.values import StrEnum

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

# Being descheduled once takes a few milliseconds; the shortest slow stretch that is more than that.
_SHORTEST_STRETCH_SECONDS = 0.25
_SCHEDULER_SECONDS = 0.03


class Shape(StrEnum):
    STEADY = "steady"
    DECAY = "decay"
    CLIFF = "cliff"
    SPIKES = "spikes"
    INTERMITTENT = "intermittent"
    TOO_SHORT = "too_short"

    @property
    def worsens(self) -> bool:
        return self in (Shape.DECAY, Shape.CLIFF)

    @property
    def changes(self) -> bool:
        return self not in (Shape.STEADY, Shape.TOO_SHORT)


@dataclass(frozen=True)
class Pattern:
    shape: Shape
    slow: Mask
    fast: Mask
    slowdown: float | None = None
    onset: int | None = None  # index into the series
    lost_share: float | None = None  # of all the time, against running at the fast pace throughout
    stalls: Mask | None = None  # recurring ones, which can lie on top of a decay or a cliff


def classify(seconds: Floats, phases: Floats | None = None, gpu_busy: Floats | None = None) -> Pattern:
    """`phases` has a column for each phase, and rows that add up to `seconds`. `gpu_busy` is a part of `seconds`."""
    count = len(seconds)
    if count < POLICY.fewest_steps:
        return Pattern(Shape.TOO_SHORT, np.zeros(count, bool), np.ones(count, bool))
    phases = seconds[:, None] if phases is None else phases
    level = _rolling_median(seconds, 11)
    stalls = _costly_stalls(seconds, level, phases)
    shape = _intermittent(seconds, level)
    if shape is None or _floor_rises(level):
        shape = _rise(seconds, level, phases, stalls, gpu_busy) or shape
    if shape is None and stalls.any():
        shape = _measured(Shape.SPIKES, seconds, stalls, ~stalls, int(stalls.argmax()))
    if shape is None:
        fifth = max(1, count // 5)
        drift = float(seconds[-fifth:].mean() / seconds[:fifth].mean())
        shape = Pattern(Shape.STEADY, np.zeros(count, bool), np.ones(count, bool), drift)
    return replace(shape, stalls=stalls)


def _measured(shape: Shape, seconds: Floats, slow: Mask, fast: Mask, onset: int) -> Pattern:
    pace = seconds[fast].mean()
    lost = max(0.0, float(1 - pace / seconds.mean()))
    return Pattern(shape, slow, fast, float(seconds[slow].mean() / pace), onset, lost)


def _rolling_median(values: Floats, width: int) -> Floats:
    rolled = pd.Series(values).rolling(width, center=True, min_periods=1).median()
    return rolled.to_numpy(copy=True)  # type: ignore[no-any-return]


def _span(count: int, start: int, stop: int) -> Mask:
    mask = np.zeros(count, bool)
    mask[start:stop] = True
    return mask


def _stretches(mask: Mask) -> list[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return list(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True))


def _costly_stalls(seconds: Floats, level: Floats, phases: Floats) -> Mask:
    """Brief stalls, if they recur, cost a fifth of the time and are not the scheduler's doing."""
    stalls = seconds > POLICY.stall * level
    none = np.zeros(len(seconds), bool)
    starts = np.flatnonzero(stalls & ~np.r_[False, stalls[:-1]])
    if len(starts) < 3:
        return none
    excess = (seconds - level)[stalls]
    # The largest is capped at the next, so that one hiccup among small ones does not recur.
    capped = np.minimum(excess, np.sort(excess)[-2])
    share = capped.sum() / (seconds.sum() - (excess - capped).sum())
    if share < POLICY.costly_share:
        return none
    large = excess >= np.sort(excess)[np.searchsorted(np.cumsum(np.sort(excess)), excess.sum() / 4)] / 2
    at = np.flatnonzero(stalls)[large]
    gaps = np.diff(at)
    gaps = gaps[gaps > 1] if (gaps > 1).any() else gaps
    regular = len(gaps) >= 3 and np.mean(np.abs(gaps / np.median(gaps) - 1) < 0.1) >= 0.7
    # The scheduler strikes where the time is; the script stalls in one place.
    usual = phases[~stalls].mean(axis=0)
    extra = phases[at].mean(axis=0) - usual
    worst = extra.argmax()
    in_one_place = extra[worst] / extra.sum() > max(0.85, usual[worst] / usual.sum() + 0.25)
    long = len(at) >= 3 and np.median(excess[large]) > _SCHEDULER_SECONDS
    return stalls if regular or (in_one_place and len(at) >= 3) or long or share > 0.6 else none


def _intermittent(seconds: Floats, level: Floats) -> Pattern | None:
    count = len(seconds)
    pace = np.quantile(level, 0.15)
    clock = np.r_[0, np.cumsum(seconds)]
    stretches: list[tuple[int, int]] = []
    for start, stop in _stretches(level > POLICY.beyond_noise * 1.15 * pace):
        if stretches and not _recovers(level[stretches[-1][1] : start], pace):
            start = stretches.pop()[0]
        stretches.append((start, stop))
    stretches = [
        (start, stop)
        for start, stop in stretches
        if stop - start >= 5 and clock[stop] - clock[start] >= _SHORTEST_STRETCH_SECONDS
    ]
    if stretches and not _recovers(level[: stretches[0][0]], pace):
        stretches.pop(0)  # slow from the start is warm-up
    if not any(_recovers(level[stop:], pace) for _, stop in stretches[:1]):
        return None
    slow = np.zeros(count, bool)
    for start, stop in stretches:
        slow[start:stop] = True
    fast = ~slow & (level < POLICY.beyond_noise * pace)
    ratio = seconds[slow].mean() / seconds[fast].mean()
    lost = seconds[slow].sum() * (1 - 1 / ratio)
    last_start, last_stop = stretches[-1]
    if not _recovers(level[last_stop:], pace) and clock[-1] - clock[last_start] > 0.8 * seconds[slow].sum():
        return None  # nearly all of it is one stretch that never ends: a decay or a cliff
    costly = lost / clock[-1] >= (POLICY.costly_share if ratio < 5 else POLICY.costly_share / 2)
    if ratio < POLICY.beyond_noise * 1.15 or not costly or (len(stretches) == 1 and lost < 1.0):
        return None
    return _measured(Shape.INTERMITTENT, seconds, slow, fast, stretches[0][0])


def _floor_rises(level: Floats) -> bool:
    """Slow stretches can lie on top of a decay. The best pace between them then gets worse and worse."""
    floors = np.array([part.min() for part in np.array_split(level, min(16, len(level)))])
    return _order(floors) >= 0.65 and bool(floors[-2:].min() >= POLICY.beyond_noise * floors.min())


def _recovers(level: Floats, pace: float) -> bool:
    return int((level < 1.6 * pace).sum()) >= 6


def _window_edges(count: int, stalls: Mask) -> NDArray[np.intp]:
    """Equal windows; where stalls recur, each ends on one, so that all hold their fair share."""
    at = np.flatnonzero(stalls) + 1
    windows = int(np.clip(count // 6, 4, 40))
    if len(at):
        windows = min(windows, max(4, len(at)))
    edges = np.linspace(0, count, windows + 1).astype(np.intp)
    if len(at):
        nearest = at[np.abs(at[:, None] - edges[1:]).argmin(axis=0)]
        edges[1:] = np.where(np.abs(nearest - edges[1:]) <= count / windows, nearest, edges[1:])
    return np.unique(edges)


def _rise(seconds: Floats, level: Floats, phases: Floats, stalls: Mask, gpu_busy: Floats | None) -> Pattern | None:
    count = len(seconds)
    edges = _window_edges(count, stalls)
    if len(edges) < 5:
        return None
    means = np.array([seconds[a:b].mean() for a, b in pairwise(edges)])
    smooth = _rolling_median(means, 3)
    smooth[0], smooth[-1] = min(means[0], smooth[1]), min(means[-1], 1.5 * means[-2])
    group = max(1, round(len(means) / 10))
    # Warm-up can outlast the first tenth, so the start is the fastest of the first three.
    first = min(range(0, 3 * group, group), key=lambda at: smooth[at : at + group].mean() * (1.1**at if at else 1))
    start, end = smooth[first : first + group].mean(), smooth[-group:].mean()

    split = _change_point(level)
    before, after = np.median(seconds[:split]), np.median(seconds[split:])
    lost = (after - before) * (count - split)
    stays = np.median(seconds[-max(5, (count - split) // 5) :]) > np.sqrt(before * after)
    # A few slow steps at the very end need a larger jump to be more than a hiccup.
    brief = count - split < count / 10
    late_cliff = stays and after / before >= 2 * POLICY.beyond_noise and lost >= 2 * _SHORTEST_STRETCH_SECONDS
    # One pause, such as a full collection, can be all that a short run loses; so it counts as the next longest step.
    pause = np.ptp(np.partition(seconds, -2)[-2:])
    long_enough = (means - start).clip(min=0) @ np.diff(edges) - pause >= _SHORTEST_STRETCH_SECONDS / 2
    risen = long_enough and (
        (end / start >= POLICY.beyond_noise and np.median(smooth[-3 * group :]) / start >= POLICY.own_change)
        or (end / start >= POLICY.lasting_change and _is_own(seconds, phases, edges, stalls))
        or (end / start >= POLICY.lasting_change and seconds.sum() > 60 and _keeps_rising(means))
    )
    risen = risen or (gpu_busy is not None and end > start and _gpu_work_grows(gpu_busy, edges, start))
    if not (risen or late_cliff):
        return None

    near = min(split, count - split, max(5, count // 20))
    jump = np.median(seconds[split : split + near]) / np.median(seconds[split - near : split])
    whole = max(end / start, after / before)
    level_after = end <= 1.5 * np.median(seconds[split : split + near])
    sudden = np.log(jump) >= 0.7 * np.log(whole) or (jump >= 2 * POLICY.beyond_noise and level_after)
    # On top of a decay, the start of a slow stretch looks like a jump; but the pace comes back.
    came_back = np.quantile(level[split:], 0.1) < np.median(seconds[split : split + near]) / np.sqrt(jump)
    climbs = _climbs(level[split:], 1.5) or _climbs(level[:split], POLICY.beyond_noise)
    if (
        stays
        and sudden
        and not (climbs and risen)
        and not (came_back and _floor_rises(level))
        and (late_cliff or not brief)
    ):
        return _measured(Shape.CLIFF, seconds, _span(count, split, count), _span(count, 0, split), split)
    if not risen:
        return _measured(Shape.DECAY, seconds, _span(count, split, count), _span(count, 0, split), split)
    slow = _span(count, edges[-group - 1], edges[-1])
    fast = _span(count, edges[first], edges[first + group])
    below = np.flatnonzero(smooth <= start + min(0.15 * (end - start), 0.5 * start))
    onset = int(edges[below[-1] + 1]) if len(below) else 0
    return _measured(Shape.DECAY, seconds, slow, fast, min(onset, count - 1))


def _climbs(level: Floats, factor: float) -> bool:
    """Either side of a cliff is flat. A step that keeps rising is a decay, however steeply or unevenly."""
    if len(level) < 24:
        return False
    parts = np.array([np.median(part) for part in np.array_split(level, 8)])
    rise = parts[-2:].max() / parts[:2].min()
    return bool(rise >= factor and _order(parts) >= (0.45 if rise >= POLICY.beyond_noise else 0.75))


def _change_point(level: Floats) -> int:
    """Where one upward step fits the logarithm best."""
    count = len(level)
    logs = np.log(np.maximum(level, 1e-9))
    at = np.arange(1, count)
    score = -np.cumsum(logs - logs.mean())[:-1] / np.sqrt(at * (count - at))
    return int(score[4:-4].argmax()) + 5


def _is_own(seconds: Floats, phases: Floats, edges: NDArray[np.intp], stalls: Mask) -> bool:
    """Whether the step grew against its own steadiest phase, which stands for the machine's speed."""
    if phases.shape[1] < 2 or len(edges) < 9:
        return False
    # The lower quartile shrugs off interference, but would also hide stalls.
    totals = np.array(
        [seconds[a:b].mean() if stalls.any() else np.quantile(seconds[a:b], 0.25) for a, b in pairwise(edges)]
    )
    parts = np.array([np.quantile(phases[a:b], 0.25, axis=0) for a, b in pairwise(edges)])
    quarter = len(totals) // 4
    early, late = np.median(parts[:quarter], axis=0), np.median(parts[-quarter:], axis=0)
    usable = np.flatnonzero((early >= 0.05 * early.sum()) & (parts.min(axis=0) > 0))
    if not len(usable):
        return False
    steadiest = usable[(late[usable] / early[usable]).argmin()]
    relative = totals / parts[:, steadiest]
    grown = np.median(relative[-quarter:]) / np.median(relative[:quarter])
    apart = np.quantile(relative[-quarter:], 0.1) > np.quantile(relative[:quarter], 0.9)
    return bool(grown >= POLICY.own_change and apart)


def _gpu_work_grows(gpu_busy: Floats, edges: NDArray[np.intp], step_seconds: float) -> bool:
    """A kernel's time has next to no noise, and does not follow the host's speed. So a small, steady rise counts."""
    if len(edges) < 9 or np.isnan(gpu_busy).any():
        return False
    levels = np.array([np.median(gpu_busy[start:stop]) for start, stop in pairwise(edges)])
    growth = np.median(levels[-3:]) - np.median(levels[:3])
    return bool(growth >= (POLICY.lasting_change - 1) * step_seconds and _order(levels) >= 0.75)


def _keeps_rising(means: Floats) -> bool:
    """Over minutes, drift goes both ways; a leak does not."""
    return len(means) >= 20 and _order(means) >= 0.85


def _order(values: Floats) -> float:
    """Kendall's tau: 1 if each is above all before it, 0 if there is no trend."""
    return float(np.sign(values[None, :] - values[:, None])[np.triu_indices(len(values), 1)].mean())
