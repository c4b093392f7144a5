"""What the runs of a `retrain` show: the trend of each way of retraining, and how often to restart."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from paceline.analysis import statistics
from paceline.analysis.retraining import Trend, best_interval, by_retraining, trend
from paceline.analysis.verdict import judge
from paceline.core.values import Interval, StrEnum
from paceline.probe.events import Round
from paceline.storage.arrays import Floats
from paceline.storage.recording.info import Labels
from paceline.storage.recording.recording import Recording
from paceline.study.arm import Arm

_LONG_JOB = 1000  # restart advice is given for the number of retrainings that was run, and for this
_EARLY_RETRAININGS = 3  # the fastest of these is what a retraining costs before any decay
_FEWEST_CYCLES = 3  # of restarts in a study, to show the reset
_PARTS = 5  # into which a sequence is cut, to compare its start with its end or to have samples


class Way(StrEnum):
    """How a sequence of retrainings is spread over processes."""

    ONE_PROCESS = "one process"
    FRESH = "fresh processes"
    RESTARTED = "restarted"


@dataclass(frozen=True, kw_only=True)
class RetrainLabels(Labels):
    """The labels of a run of `retrain`."""

    workload: str
    way: Way
    repeat: int
    first: int  # the number of its first retraining
    times: int


@dataclass(frozen=True, kw_only=True)
class Restart:
    """Advice on how often to restart a job of so many retrainings."""

    workload: str
    every: int | None  # None: restarting does not pay
    retrainings: int
    restart_seconds: float
    predicted_speedup: float


@dataclass(frozen=True)
class RetrainingSeries:
    """The runs of one workload in one way, and their trend."""

    runs: list[Recording]
    repeats: list[pd.DataFrame]  # each with one row a retraining
    trend: Trend

    def typical(self, column: str) -> Floats:
        """Return the median over the repeats, for each retraining."""
        return pd.concat(self.repeats, axis=1)[[column]].median(axis=1).to_numpy()  # type: ignore[no-any-return]


Ways = dict[Way, RetrainingSeries]


@dataclass
class _SeriesBuilder:
    way: Way
    runs: list[Recording] = field(default_factory=list)
    tables: dict[int, list[pd.DataFrame]] = field(default_factory=lambda: defaultdict(list))  # by repeat
    worsening_runs: int = 0

    def add(self, recording: Recording, labels: RetrainLabels) -> None:
        self.runs.append(Recording(recording.folder))  # a copy that holds no steps in memory
        if self.way == Way.ONE_PROCESS and judge(recording).worsens:
            self.worsening_runs += 1
        table = by_retraining(recording)
        if recording.cut_by_clock and len(table) > 1:
            table = table[:-1]  # the last retraining is not whole
        self.tables[labels.repeat].append(table.set_axis(table.index + labels.first))

    def build(self) -> RetrainingSeries:
        repeats = [pd.concat(parts).sort_index() for parts in self.tables.values()]
        first_repeat = next(iter(self.tables.values()))
        cycle = max(map(len, first_repeat)) if self.way == Way.RESTARTED else 1
        step_seconds = [table["step_seconds"].to_numpy() for table in repeats]
        most_worsen = self.worsening_runs > len(self.runs) / 2
        return RetrainingSeries(self.runs, repeats, trend(step_seconds, own=most_worsen, cycle=cycle))


def by_workload(recordings: Iterable[Recording]) -> dict[str, Ways]:
    """Group the runs by workload and way. A workload that was not measured in one process is left out."""
    builders: dict[str, dict[Way, _SeriesBuilder]] = defaultdict(dict)
    for recording in recordings:
        labels = recording.info.labels(RetrainLabels)
        if len(recording.steps) and (recording.finished or labels.way == Way.ONE_PROCESS):
            builders[labels.workload].setdefault(labels.way, _SeriesBuilder(labels.way)).add(recording, labels)
    measured = {}
    for workload, ways in builders.items():
        if Way.ONE_PROCESS in ways:
            measured[workload] = {way: builder.build() for way, builder in ways.items()}
    return measured


def without_steps(recording: Recording) -> int:
    """Return how many of a run's retrainings ran to their end and made no step."""
    ended = len(recording.events(Round)) or 1
    return 0 if recording.cut_by_clock else max(0, ended - int(recording.steps["round"].nunique()))


def resets(ways: Ways) -> bool:
    """Whether late fresh processes are back at the early step time. If not, the machine changed."""
    sequence = ways[Way.ONE_PROCESS].typical("step_seconds")
    fresh = ways[Way.FRESH].typical("step_seconds")
    part = max(1, len(sequence) // _PARTS)
    midway = np.sqrt(sequence[:part].mean() * sequence[-part:].mean())
    return bool(np.median(fresh[-2 * part :]) < midway)


def _restart_seconds(ways: Ways) -> float:
    """Return what a restart costs the user, who has no fork server: a cold start, and all first-time work."""
    costs = [run.info.seconds + (run.info.cold_start_seconds or 0) for run in ways[Way.FRESH].runs]
    return max(0.0, float(np.median(costs) - ways[Way.ONE_PROCESS].typical("seconds")[:_EARLY_RETRAININGS].min()))


def restarts(workload: str, ways: Ways) -> list[Restart]:
    """Return the best restart intervals, if retraining decays and a fresh process resets that."""
    if Way.FRESH not in ways or not ways[Way.ONE_PROCESS].trend.shape.worsens or not resets(ways):
        return []
    seconds = ways[Way.ONE_PROCESS].typical("seconds").copy()
    cost = _restart_seconds(ways)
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
    """Return the best interval, or a shorter one that fits the study often enough to show the reset; 0 for none."""
    advice = restarts("", ways)
    return max(1, min(advice[-1].every or _LONG_JOB, advice[0].retrainings // _FEWEST_CYCLES)) if advice else 0


def _speedup(baseline: RetrainingSeries, other: RetrainingSeries) -> Interval | None:
    """Return the speed-up of the training time, restarts aside."""
    before = [table["step_seconds"].mean() for table in baseline.repeats]
    after = [table["step_seconds"].mean() for table in other.repeats]
    if len(after) == 1:
        series = other.repeats[0]["step_seconds"].to_numpy()
        if len(before) > 1:  # pair each repeat of the baseline with the fresh processes that ran beside it
            after = [series[repeat :: len(before)].mean() for repeat in range(min(len(before), len(series)))]
        else:  # one process: its parts are the only samples there are
            sequence = baseline.repeats[0]["step_seconds"].to_numpy()[: len(series)]
            parts = min(_PARTS, len(sequence))
            before = [part.mean() for part in np.array_split(sequence, parts)]
            after = [part.mean() for part in np.array_split(series, parts)]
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
        curves=tuple(tuple(repeat["rate"] if counted else 1 / repeat["step_seconds"]) for repeat in measured.repeats),
    )
