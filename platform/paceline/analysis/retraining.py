"""Trends across retrainings, and how often to restart."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from paceline.analysis.shape import Floats, Shape
from paceline.analysis.statistics import mean_interval, t_quantile
from paceline.analysis.verdict import judged_steps, phase_seconds
from paceline.core.policy import POLICY
from paceline.core.values import Interval
from paceline.storage.recording.recording import Recording

FEWEST_RETRAININGS = 3
_BATCHES = 5


@dataclass(frozen=True, kw_only=True)
class Trend:
    shape: Shape
    slowdown: float | None
    onset: int | None
    percent_per_100: Interval | None  # of the first retraining's time per step


def by_retraining(recording: Recording) -> pd.DataFrame:
    """For each retraining: the mean time of a step, the rate, and the wall time with its set-up."""
    steps = recording.steps
    judged = steps.assign(seconds=phase_seconds(recording)[0].sum(axis=1))
    usable = judged_steps(steps)
    judged = judged[usable | ~steps["round"].isin(steps["round"][usable])].groupby("round")
    table = pd.DataFrame({"step_seconds": judged["seconds"].mean()})
    table["rate"] = judged["samples"].sum(min_count=1) / judged["seconds"].sum()
    usual = steps["round"].map(table["step_seconds"])  # in place of a step that waited on a blocked call
    table["seconds"] = steps["seconds"].mask(steps["blocked"], usual).groupby(steps["round"]).sum()
    table["steps"] = steps.groupby("round").size()
    return table


def _line(x: Floats, y: Floats) -> tuple[float, float]:
    """Level at the start, and slope."""
    slope, level = np.polyfit(x, y, 1)
    # A curve that bends upwards drags a straight line's start below anything that was measured.
    return max(float(level), float(y[: max(1, len(y) // 5)].min()) * 0.8), float(slope)


def _growth(series: Sequence[Floats]) -> Interval | None:
    if len(series) > 1:
        lines = [_line(np.arange(len(one), dtype=float), one) for one in series]
        return mean_interval([slope / level for level, slope in lines])
    # Neighbouring retrainings share the machine's mood, so one process gives only a few samples.
    batches = np.array_split(np.arange(len(series[0])), min(_BATCHES, len(series[0])))
    x = np.array([batch.mean() for batch in batches])
    y = np.array([series[0][batch].mean() for batch in batches])
    level, slope = _line(x, y)
    residuals = y - y.mean() - slope * (x - x.mean())
    error = math.sqrt((residuals**2).sum() / (len(x) - 2) / ((x - x.mean()) ** 2).sum())
    half = t_quantile(len(x) - 2) * error
    return Interval(slope / level, (slope - half) / level, (slope + half) / level)


def trend(series: Sequence[Floats], *, own: bool = False, cycle: int = 1) -> Trend:
    """`series` holds the time per step of each retraining, once for each repeat of the sequence.

    `own` says that the steps themselves showed a rise that is not the machine's. With a restart
    after each `cycle` retrainings, whole cycles are compared.
    """
    series = [one[: len(one) // cycle * cycle].reshape(-1, cycle).mean(axis=1) for one in series]
    longest = max(map(len, series), default=0)
    if longest < FEWEST_RETRAININGS:
        return Trend(shape=Shape.TOO_SHORT, slowdown=None, onset=None, percent_per_100=None)
    series = [one for one in series if len(one) == longest]
    growth = _growth(series)
    assert growth is not None
    typical = np.median(series, axis=0)
    part = max(1, longest // 5)
    ratios = [one[-part:].mean() / one[:part].mean() for one in series]
    start = np.median(typical[:part])
    slowdown = float(typical[-max(1, longest // 10) :].mean() / typical[: max(1, longest // 10)].mean())
    # Noise does not recur at the same retraining in every repeat; within one, only size tells.
    recurs = len(series) > 1 and min(ratios) >= POLICY.lasting_change and (growth.low > 0 or min(ratios) >= 1.6)
    stays = np.median(typical[-max(2, part) :]) / start
    steady_climb = (
        len(series) == 1 and longest >= 20 and growth.low > growth.value / 2 and stays >= POLICY.lasting_change
    )
    shape, onset = Shape.STEADY, None
    if (
        recurs
        or steady_climb
        or (own and stays >= 1.2)
        or (min(ratios) >= POLICY.beyond_noise and stays >= POLICY.beyond_noise)
    ):
        logs = np.log(typical)
        jumps = np.array(
            [np.median(logs[at : at + 2]) - np.median(logs[max(0, at - 2) : at]) for at in range(1, longest)]
        )
        if longest >= 6 and jumps.max() >= 0.75 * np.log(slowdown):
            middle = np.sqrt(start * typical[-part:].mean())
            shape, onset = Shape.CLIFF, int(np.flatnonzero(typical < middle)[-1]) + 1
            onset = min(onset, longest - 1)
            slowdown = float(typical[onset:].mean() / typical[:onset].mean())
        else:
            shape, onset = Shape.DECAY, int(np.argmax(typical > 1.25 * typical[0]))
    else:
        slow = typical > 1.15 * POLICY.beyond_noise * np.quantile(typical, 0.25)
        if slow.sum() >= 2 and 1 - typical[~slow].mean() / typical.mean() >= POLICY.costly_share:
            shape, onset = Shape.INTERMITTENT, int(slow.argmax())
            slowdown = float(typical[slow].mean() / typical[~slow].mean())
    percent = Interval(*(1e4 * bound / cycle for bound in (growth.value, growth.low, growth.high)))
    return Trend(shape=shape, slowdown=slowdown, onset=onset, percent_per_100=percent)


def best_interval(seconds: Floats, restart_seconds: float, total: int) -> tuple[int, float]:
    """The restart interval with the least time for `total` retrainings, and its gain over none.

    `seconds` is the time of the first, second, ... retraining of a process; where `total` is
    longer, its straight line is carried on.
    """
    count = len(seconds)
    if total > count:
        slope = max(0.0, _line(np.arange(count, dtype=float), seconds)[1])
        seconds = np.r_[seconds, seconds[-1] + slope * np.arange(1, total - count + 1)]
    elapsed = np.r_[0, np.cumsum(seconds)]
    every = np.arange(1, total + 1)
    cost = total // every * elapsed[every] + elapsed[total % every] + -(-total // every) * restart_seconds
    return int(every[cost.argmin()]), float(cost[-1] / cost.min())
