"""The course of a `compare`: choose the arms, find a length for the runs, then add rounds until all is settled."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from paceline.cluster.runner.request import Request, Resources
from paceline.commands.base import require_steps
from paceline.commands.compare.choices import plan_arms
from paceline.commands.compare.comparison import Comparison
from paceline.commands.compare.gate import Gate, GateVerdict
from paceline.commands.compare.plan import PILOT, ArmPlan, CompareDecisions, CompareLabels
from paceline.core.change import Change
from paceline.core.errors import PacelineError
from paceline.storage.recording.recording import Recording
from paceline.storage.study import Study
from paceline.study.engine.command import Batch, Context

_ROUNDS_TO_FIT = 7  # a long script is cut to leave room for so many
_BATCH_SIZE_FACTORS = (1, 0.25, 4, 16)  # times the script's own, in a sweep
_LONGEST_PILOT_SECONDS = 5.0
_PILOT_SHARE = 0.1  # of the time left
_SHORTEST_STALL_LIMIT_SECONDS = 2.0

ComparisonT = TypeVar("ComparisonT", bound=Comparison)


class Undecided(PacelineError):
    """The gate's budget ended before a single pair was measured."""

    exit_code = GateVerdict.UNDECIDED.exit_code


@dataclass(frozen=True, kw_only=True)
class _Limits:
    """Where the runs of a round end."""

    steps: int | None
    stall_seconds: float | None
    seconds: float | None = None
    epoch_seconds: float | None = None  # for a survey: how long it may go on to find an epoch's end
    lengths: list[int] | None = None  # each arm's own steps, in place of `steps`


class CompareProcedure(Generic[ComparisonT]):
    """Runs a plain comparison. `new_recordings` gives the runs that have ended since it was last called."""

    def __init__(
        self, study: Study, comparison: ComparisonT, new_recordings: Callable[[], Iterator[Recording]]
    ) -> None:
        self._study = study
        self._options = study.options
        self._comparison = comparison
        self._new_recordings = new_recordings

    def _update(self) -> ComparisonT:
        if self._comparison.arms:
            for recording in self._new_recordings():
                self._comparison.add(recording)
        return self._comparison

    def batches(self, context: Context) -> Iterator[Batch]:
        if not self._comparison.arms:
            yield from self._choose_arms(context)
        comparison = self._update()
        first_limits = self._first_round_limits(context.seconds_left())
        yield Batch(self._round(context, 0, first_limits), "comparing")
        self._update()
        self._require_baseline_steps()
        self._decide_length(context.seconds_left())
        decisions = self._study.decisions(CompareDecisions)
        steps = decisions.steps or self._options.steps
        limits = _Limits(steps=steps, stall_seconds=first_limits.stall_seconds, lengths=decisions.lengths)
        while numbers := self._update().rounds_to_add(context.seconds_left(), context.slots):
            blocks = [block for number in numbers for block in self._round(context, number, limits)]
            yield Batch(blocks, "comparing", until=self._gives_up_an_arm(comparison.hopeless))

    def _gives_up_an_arm(self, hopeless_before: set[int]) -> Callable[[], bool]:
        return lambda: self._update().hopeless != hopeless_before

    def _request(self, context: Context, arm: ArmPlan, labels: CompareLabels) -> Request:
        return Request(
            program=context.programs[arm.program],
            arm=arm.name,
            change=self._options.settings | arm.settings,
            resources=Resources(node=arm.node, ranks=arm.ranks, card=arm.card),
            labels=labels,
            seed=max(labels.round, 0),
            steps=self._options.steps,
        )

    def _round(self, context: Context, number: int, limits: _Limits) -> list[list[Request]]:
        """Return one block; or, where the arms need different nodes, a block for each of those."""
        hopeless = self._comparison.hopeless
        requests = []
        for index, arm in enumerate(self._comparison.arms):
            if index in hopeless:
                continue
            labels = CompareLabels(arm=index, round=number, survey=limits.epoch_seconds is not None)
            request = replace(
                self._request(context, arm, labels),
                steps=limits.lengths[index] if limits.lengths and number else limits.steps,
                seconds=limits.seconds,
                epoch_seconds=limits.epoch_seconds,
                stall_limit=limits.stall_seconds,
            )
            requests.append(request)
        nodes = list(dict.fromkeys(request.resources.node for request in requests if request.resources.node))
        if not nodes:
            return [requests]
        return [[request for request in requests if (request.resources.node or nodes[0]) == node] for node in nodes]

    def _choose_arms(self, context: Context) -> Iterator[Batch]:
        arms = plan_arms(context, self._comparison.plan)
        if len(arms) == 1:  # a device with none to compare it with: batch sizes show what a faster one could gain
            seconds = min(_LONGEST_PILOT_SECONDS, max(1.0, _PILOT_SHARE * context.seconds_left()))
            pilot = self._request(context, arms[0], CompareLabels(arm=0, round=PILOT))
            yield Batch([[replace(pilot, inspect=True, seconds=seconds)]], "a first look")
            recording = Recording(self._study.usable_folders()[0])
            require_steps(recording)
            if batch_size := int(pilot.change.get("batch_size") or recording.effect.get("batch_size") or 0):
                arms = _batch_size_sweep(arms[0], batch_size)
        with self._study.deciding(CompareDecisions) as decisions:
            decisions.arms = arms
        self._comparison.set_arms(arms)

    def _first_round_limits(self, seconds_left: float) -> _Limits:
        """A long script is cut to a length that leaves room for several rounds. The first round finds that."""
        if not self._options.budget:
            return _Limits(steps=self._options.steps, stall_seconds=None)
        arms = len(self._comparison.arms)
        rounds = (self._comparison.plan.repeats or _ROUNDS_TO_FIT) + 1
        return _Limits(
            steps=self._options.steps,
            seconds=max(1.0, seconds_left / (rounds * arms)),
            # A run that hangs must leave time for its partners, or nothing would say whose fault that is.
            stall_seconds=max(_SHORTEST_STALL_LIMIT_SECONDS, seconds_left / (arms + 1)),
        )

    def _require_baseline_steps(self) -> None:
        """End the study, with the reason, if the baseline's first run was useless."""
        if self._comparison.runs[0] or self._comparison.cut:
            return
        for recording in map(Recording, self._study.usable_folders()):
            labels = recording.info.labels(CompareLabels)
            if labels.round == 0 and labels.arm == 0:
                require_steps(recording)

    def _decide_length(self, seconds_left: float) -> None:
        steps = self.common_steps()
        with self._study.deciding(CompareDecisions) as decisions:
            decisions.steps = steps

    def common_steps(self) -> int | None:
        """Return the steps after which the runs are cut to fit the budget, if they are."""
        return self._study.decisions(CompareDecisions).steps or self._comparison.common_steps()

    def to_read(self) -> ComparisonT:
        """Return the comparison with all its runs."""
        return self._update()

    def error_without_runs(self, message: str) -> PacelineError:
        return PacelineError(message)


class GateProcedure(CompareProcedure[Gate]):
    """Runs a comparison with --fail-if-slower: its first round is a survey, and it ends in a check."""

    def _first_round_limits(self, seconds_left: float) -> _Limits:
        limits = super()._first_round_limits(seconds_left)
        if self._options.budget:  # the survey may take half of the time
            return replace(limits, epoch_seconds=seconds_left / (2 * len(self._comparison.arms)))
        if self._options.steps:
            return replace(limits, epoch_seconds=0.0)
        return limits

    def _decide_length(self, seconds_left: float) -> None:
        gate = self._comparison
        has_only_the_survey = len(self._study.usable_folders()) <= len(gate.arms)
        if gate.surveys and has_only_the_survey:
            with self._study.deciding(CompareDecisions) as decisions:
                decisions.lengths = gate.choose_lengths(self._options.steps, seconds_left)
        super()._decide_length(seconds_left)

    def common_steps(self) -> int | None:
        if not self._comparison.surveys:
            return super().common_steps()
        return min(self._study.decisions(CompareDecisions).lengths or (), default=None)

    def to_read(self) -> Gate:
        gate = super().to_read()
        gate.fall_back_on_survey()
        return gate

    def error_without_runs(self, message: str) -> PacelineError:
        if any(self._comparison.crashes.values()):
            return PacelineError(message)
        return Undecided(message)


def _batch_size_sweep(arm: ArmPlan, batch_size: int) -> list[ArmPlan]:
    arms = []
    for size in dict.fromkeys(max(1, int(batch_size * factor)) for factor in _BATCH_SIZE_FACTORS):
        change = Change({"batch_size": size})
        arms.append(replace(arm, name=f"{arm.name}, {change}", settings=arm.settings | change))
    return arms
