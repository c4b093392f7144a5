"""Trends across retrainings, and how often to restart the process."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from paceline.analysis.shape import Shape, classify_means
from paceline.analysis.slowdown.repeats import fitted_line, growth_per_entry
from paceline.analysis.verdict import judged_steps, phase_seconds
from paceline.core.values import Interval
from paceline.storage.arrays import Floats
from paceline.storage.recording.recording import Recording


@dataclass(frozen=True, kw_only=True)
class Trend:
    """How the time of a step changes from one retraining to the next."""

    shape: Shape
    slowdown: float | None
    onset: int | None
    percent_per_100: Interval | None  # of the first retraining's time per step


def by_retraining(recording: Recording) -> pd.DataFrame:
    """For each retraining: the mean time of a step, the rate, the wall time with its set-up, and the steps."""
    steps = recording.steps
    phases, _ = phase_seconds(recording)
    judged = judged_steps(steps)
    in_unjudged_retraining = ~steps["round"].isin(steps["round"][judged])
    timed = steps.assign(seconds=phases.sum(axis=1))[judged | in_unjudged_retraining].groupby("round")
    table = pd.DataFrame({"step_seconds": timed["seconds"].mean()})
    table["rate"] = timed["samples"].sum(min_count=1) / timed["seconds"].sum()
    usual_seconds = steps["round"].map(table["step_seconds"])  # in place of a step that waited on a blocked call
    table["seconds"] = steps["seconds"].mask(steps["blocked"], usual_seconds).groupby(steps["round"]).sum()
    table["steps"] = steps.groupby("round").size()
    return table


def trend(series: Sequence[Floats], *, own: bool = False, cycle: int = 1) -> Trend:
    """Judge the time per step of each retraining, which `series` holds once for each repeat of the sequence.

    `own` says that the steps themselves showed a rise that is not the machine's. With a restart
    after each `cycle` retrainings, whole cycles are compared.
    """
    cycles = [times[: len(times) // cycle * cycle].reshape(-1, cycle).mean(axis=1) for times in series]
    longest = max(map(len, cycles), default=0)
    repeats = [times for times in cycles if len(times) == longest]
    pattern = classify_means(repeats, confirmed=own)
    percent_per_100 = None
    if pattern.shape != Shape.TOO_SHORT:
        growth, scale = growth_per_entry(repeats), 100 * 100 / cycle
        percent_per_100 = Interval(scale * growth.value, scale * growth.low, scale * growth.high)
    return Trend(shape=pattern.shape, slowdown=pattern.slowdown, onset=pattern.onset, percent_per_100=percent_per_100)


def best_interval(seconds: Floats, restart_seconds: float, total: int) -> tuple[int, float]:
    """The restart interval with the least time for `total` retrainings, and its gain over none.

    `seconds` is the time of the first, second, ... retraining of a process; where `total` is
    longer, its straight line is carried on.
    """
    count = len(seconds)
    if total > count:
        _, slope = fitted_line(np.arange(count, dtype=float), seconds)
        seconds = np.r_[seconds, seconds[-1] + max(0.0, slope) * np.arange(1, total - count + 1)]
    elapsed = np.r_[0, np.cumsum(seconds)]
    intervals = np.arange(1, total + 1)
    whole_cycles, left_over = np.divmod(total, intervals)
    starts = np.ceil(total / intervals)
    costs = whole_cycles * elapsed[intervals] + elapsed[left_over] + starts * restart_seconds
    return int(intervals[costs.argmin()]), float(costs[-1] / costs.min())
