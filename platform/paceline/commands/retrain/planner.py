"""The runs of a `retrain` for one workload: in one process, in fresh ones, and with restarts."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from paceline.cluster.runner.request import Request
from paceline.commands.base import StudyCommand, require_steps
from paceline.commands.retrain import trends
from paceline.commands.retrain.sections import explain_idle
from paceline.commands.retrain.trends import RetrainLabels, Way, by_workload
from paceline.core.errors import WorkloadError
from paceline.storage.decisions import KEY_PREFIX
from paceline.storage.recording.recording import Recording
from paceline.study.engine.command import Batch, Context

# Repeats that were not asked for are made only while they are cheap.
_DEFAULT_REPEATS = 3
_CHEAP_SEQUENCE_SECONDS = 60
_FIRST_SEQUENCE_SHARE = 0.4  # of the time: the fresh processes need as long again to answer it
_SHORTEST_SEQUENCE_SECONDS = 0.1


@dataclass(frozen=True)
class RetrainPlan:
    """The options of `retrain`."""

    times: int
    repeats: int | None
    names: Sequence[str]  # of the workloads


@dataclass
class RetrainDecisions:
    """What `retrain` stores in decisions.json, by the name of each workload."""

    repeats: dict[str, int] = field(default_factory=dict, metadata={KEY_PREFIX: "repeats "})
    restart_every: dict[str, int] = field(default_factory=dict, metadata={KEY_PREFIX: "restart "})  # 0 for never


class WorkloadPlanner:
    """Yields the batches for the workload with this index, within its equal share of the time left."""

    def __init__(self, command: StudyCommand, context: Context, index: int) -> None:
        self._command = command
        self._context = context
        self._plan = command.study.asked(RetrainPlan)
        self._name = self._plan.names[index]
        self._program = context.programs[index]
        self._prefix = f"{self._name}, " if self._name else ""
        self._times = self._plan.times
        self._reserved_seconds = 0.0  # for the later workloads
        if command.options.budget:
            self._reserved_seconds = context.seconds_left() * (1 - 1 / (len(self._plan.names) - index))

    def _seconds_left(self) -> float:
        return self._context.seconds_left() - self._reserved_seconds

    def _is_out_of_time(self) -> bool:
        return self._seconds_left() < 0

    def _request(self, way: Way, repeat: int, first: int, count: int) -> Request:
        """Return a process that makes `count` retrainings, from number `first` on."""
        options = self._command.options
        return Request(
            program=self._program,
            arm=self._prefix + way.value,
            change=options.settings.without("restart_every"),
            steps=options.steps,
            rounds=count,
            seed=first,  # retraining n draws the same numbers in every arm
            labels=RetrainLabels(workload=self._name, way=way, repeat=repeat, first=first, times=self._times),
        )

    def batches(self) -> Iterator[Batch]:
        request = self._request(Way.ONE_PROCESS, 0, 0, self._times)
        if self._seconds_left() < math.inf:
            seconds = max(_FIRST_SEQUENCE_SHARE * self._seconds_left(), _SHORTEST_SEQUENCE_SECONDS)
            request = replace(request, seconds=seconds)
        yield Batch([[request]], request.arm)
        sequence = self._first_sequence()
        self._times = min(self._times, len(by_workload([sequence])[self._name][Way.ONE_PROCESS].repeats[0]))
        repeats = self._decide_repeats(sequence.info.seconds)
        yield self._fresh_and_repeats(repeats)
        every = self._decide_restarts()
        if every and self._seconds_left() > sequence.info.seconds:
            yield self._with_restarts(every, repeats)

    def _first_sequence(self) -> Recording:
        """Return the first run in one process, or raise WorkloadError if it did not retrain."""
        recordings = self._command.recordings()
        sequence = next(run for run in recordings if run.info.labels(RetrainLabels).workload == self._name)
        require_steps(sequence)
        if trends.without_steps(sequence) >= self._times - 1:
            raise WorkloadError(explain_idle(sequence))
        return sequence

    def _decide_repeats(self, sequence_seconds: float) -> int:
        default = _DEFAULT_REPEATS if sequence_seconds < _CHEAP_SEQUENCE_SECONDS else 1
        affordable = self._seconds_left() / sequence_seconds / 2
        repeats = max(1, int(min(self._plan.repeats or default, affordable)))
        with self._command.study.deciding(RetrainDecisions) as decisions:
            return decisions.repeats.setdefault(self._name, repeats)

    def _decide_restarts(self) -> int:
        with self._command.study.deciding(RetrainDecisions) as decisions:
            every = decisions.restart_every.get(self._name) or self._command.options.settings.get("restart_every")
            if not every:
                every = trends.interval_to_try(by_workload(self._command.recordings())[self._name])
            decisions.restart_every[self._name] = int(every)
        return int(every)

    def _fresh_and_repeats(self, repeats: int) -> Batch:
        """Alternate the repeats with the fresh processes, so that both meet the same moods of the machine."""
        blocks = []
        for repeat in range(repeats):
            if repeat:
                blocks.append([self._request(Way.ONE_PROCESS, repeat, 0, self._times)])
            # In random order, so that a drift of the machine cannot pass for a trend.
            numbers = range(repeat, self._times, repeats)
            for number in random.Random(repeat).sample(numbers, len(numbers)):
                blocks.append([self._request(Way.FRESH, 0, number, 1)])
        doing = f"{self._prefix}{Way.FRESH}"
        if repeats > 1:
            doing += " and repeats"
        return Batch(blocks, doing, until=self._is_out_of_time)

    def _with_restarts(self, every: int, repeats: int) -> Batch:
        arm = f"{self._prefix}restart every {every}"
        blocks = []
        for repeat in range(repeats):
            block = []
            for first in range(0, self._times, every):
                request = self._request(Way.RESTARTED, repeat, first, min(every, self._times - first))
                block.append(replace(request, arm=arm))
            blocks.append(block)
        return Batch(blocks, arm, until=self._is_out_of_time)
