"""What the runs of a `retrain` show: the trend of each way of retraining, and how often to restart."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from paceline.analysis import statistics
from paceline.analysis.retraining import Trend, best_interval, by_retraining, trend
from paceline.analysis.shape import Floats
from paceline.analysis.verdict import judge
from paceline.core.values import Interval, StrEnum
from paceline.probe.events import Round
from paceline.storage.recording.info import Labels
from paceline.storage.recording.recording import Recording
from paceline.study.arm import Arm

_LONG_JOB = 1000  # restart advice is given for the number of retrainings that was run, and for this


class Way(StrEnum):
    ONE_PROCESS = "one process"
    FRESH = "fresh processes"
    RESTARTED = "restarted"


@dataclass(frozen=True, kw_only=True)
class RetrainLabels(Labels):
    workload: str
    way: Way
    repeat: int
    first: int  # the number of its first retraining
    times: int


@dataclass(frozen=True, kw_only=True)
class Restart:
    workload: str
    every: int | None  # None: restarting does not pay
    retrainings: int
    restart_seconds: float
    predicted_speedup: float


@dataclass(frozen=True)
class Series:
    runs: list[Recording]
    repeats: list[pd.DataFrame]  # each with one row a retraining
    trend: Trend

    def typical(self, column: str) -> Floats:
        return pd.concat(self.repeats, axis=1)[[column]].median(axis=1).to_numpy()  # type: ignore[no-any-return]


Ways = dict[Way, Series]


def by_workload(recordings: Iterable[Recording]) -> dict[str, Ways]:
    """Those that were measured in one process."""
    grouped: dict[tuple[str, Way], list[Recording]] = defaultdict(list)
    tables: dict[tuple[str, Way], dict[int, list[pd.DataFrame]]] = defaultdict(lambda: defaultdict(list))
    worsened: dict[tuple[str, Way], list[bool]] = defaultdict(list)
    for recording in recordings:
        labels = recording.info.labels(RetrainLabels)
        key = labels.workload, labels.way
        if len(recording.steps) and (recording.finished or labels.way == Way.ONE_PROCESS):
            grouped[key].append(Recording(recording.folder))  # a copy that holds no steps in memory
            worsened[key].append(labels.way == Way.ONE_PROCESS and judge(recording).worsens)
            table = by_retraining(recording)
            table = table[:-1] if recording.cut_by_clock and len(table) > 1 else table
            tables[key][labels.repeat].append(table.set_axis(table.index + labels.first))
    measured: dict[str, Ways] = defaultdict(dict)
    for (workload, way), runs in grouped.items():
        repeats = [pd.concat(parts).sort_index() for parts in tables[workload, way].values()]
        series = [one["step_seconds"].to_numpy() for one in repeats]
        seen = worsened[workload, way]
        every = len(max(next(iter(tables[workload, way].values())), key=len)) if way == Way.RESTARTED else 1
        found = trend(series, own=sum(seen) > len(seen) / 2, cycle=every)
        measured[workload][way] = Series(runs, repeats, found)
    return {workload: ways for workload, ways in measured.items() if Way.ONE_PROCESS in ways}


def without_steps(recording: Recording) -> int:
    """How many of its retrainings ran to their end and made no step."""
    ended = len(recording.events(Round)) or 1
    return 0 if recording.cut_by_clock else max(0, ended - int(recording.steps["round"].nunique()))


def resets(ways: Ways) -> bool:
    """Whether late fresh processes are back at the early pace. If not, the machine changed."""
    one, fresh = ways[Way.ONE_PROCESS].typical("step_seconds"), ways[Way.FRESH].typical("step_seconds")
    part = max(1, len(one) // 5)
    return bool(np.median(fresh[-2 * part :]) < np.sqrt(one[:part].mean() * one[-part:].mean()))


def _restart_seconds(ways: Ways) -> float:
    """What a restart costs the user, who has no warm template: a cold start, and all first-time work."""
    costs = [run.info.seconds + (run.info.cold_start_seconds or 0) for run in ways[Way.FRESH].runs]
    return max(0.0, float(np.median(costs) - ways[Way.ONE_PROCESS].typical("seconds")[:3].min()))


def restarts(workload: str, ways: Ways) -> list[Restart]:
    if Way.FRESH not in ways or not ways[Way.ONE_PROCESS].trend.shape.worsens or not resets(ways):
        return []
    seconds, cost = ways[Way.ONE_PROCESS].typical("seconds").copy(), _restart_seconds(ways)
    seconds[0] = seconds[:2].min()  # first-time work is part of the restart's cost
    advice = []
    for total in dict.fromkeys([len(seconds), max(len(seconds), _LONG_JOB)]):
        every, gain = best_interval(seconds, cost, total)
        pays = every if every < total else None
        advice.append(
            Restart(workload=workload, every=pays, retrainings=total, restart_seconds=cost, predicted_speedup=gain)
        )
    return advice


def interval_to_try(ways: Ways) -> int:
    """The best interval, or a shorter one that fits the study often enough to show the reset; 0 for none."""
    advice = restarts("", ways)
    return max(1, min(advice[-1].every or _LONG_JOB, advice[0].retrainings // 3)) if advice else 0


def _speedup(baseline: Series, other: Series) -> Interval | None:
    """Of training time, restarts aside. Each repeat of the baseline is paired with its own share."""
    before = [one["step_seconds"].mean() for one in baseline.repeats]
    after = [one["step_seconds"].mean() for one in other.repeats]
    if len(after) == 1:
        series = other.repeats[0]["step_seconds"].to_numpy()
        if len(before) > 1:
            after = [series[repeat :: len(before)].mean() for repeat in range(min(len(before), len(series)))]
        else:  # one process: its stretches are the only samples there are
            whole = baseline.repeats[0]["step_seconds"].to_numpy()[: len(series)]
            parts = min(5, len(whole))
            before, after = ([part.mean() for part in np.array_split(one, parts)] for one in (whole, series))
    pairs = min(len(before), len(after))
    return statistics.speedup(before[:pairs], after[:pairs])


def arm_of(way: Way, ways: Ways) -> Arm:
    measured = ways[way]
    table = pd.concat(measured.repeats)
    seconds = table["step_seconds"] * table["steps"]
    counted = table["rate"].notna().all()
    return Arm(
        name=measured.runs[0].info.arm,
        runs=len(measured.runs),
        shape=measured.trend.shape,
        slowdown=measured.trend.slowdown,
        rate=float((table["rate"] * seconds).sum() / seconds.sum()) if counted else None,
        step_ms=float(1000 * seconds.sum() / table["steps"].sum()),
        speedup=_speedup(ways[Way.ONE_PROCESS], measured) if way != Way.ONE_PROCESS else None,
        trend_percent_per_100=measured.trend.percent_per_100,
        curves=tuple(tuple(one["rate"] if counted else 1 / one["step_seconds"]) for one in measured.repeats),
    )
