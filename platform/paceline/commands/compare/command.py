"""`compare`: is A really faster than B, and if not, why not?"""

import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Unpack

from paceline.analysis.verdict import judge
from paceline.cluster import nodes
from paceline.cluster.runner.request import Request, Resources
from paceline.commands import lifecycle
from paceline.commands import options as shared
from paceline.commands.compare import gate_sections as gate
from paceline.commands.compare import sections as comparing
from paceline.commands.compare.arms import arm_of, headroom_of, statements_that_moved
from paceline.commands.compare.comparison import PILOT, ArmPlan, CompareLabels, ComparePlan, Comparison
from paceline.commands.compare.gate import Gate, GateVerdict
from paceline.commands.compare.stored import compare_stored, studies_named
from paceline.core.change import NO_CHANGE, Change, Value
from paceline.core.errors import PacelineError, UsageError, check_count
from paceline.core.workload import commits as revisions
from paceline.core.workload import job_size
from paceline.core.workload.prepare import WorkloadLike, prepare
from paceline.core.workload.program import Program, ProgramKind
from paceline.report import hints, notes
from paceline.report.outcome import Outcome
from paceline.report.result import Result
from paceline.rules import parsing
from paceline.storage.recording.recording import Recording
from paceline.storage.study import Study
from paceline.study.engine.command import Batch, Command, Context

MOST_ARMS = 200
ALL = "all"
_ROUNDS = 7  # that a long script is cut to leave room for
_SWEEP = (1, 0.25, 4, 16)


def compare(
    workload: WorkloadLike | Sequence[WorkloadLike] | Mapping[str, WorkloadLike],
    *,
    vary: Mapping[str, Sequence[object] | str] | None = None,
    commits: Sequence[str] | None = None,
    repeats: int | None = None,
    fail_if_slower: float | None = None,
    name: str | None = None,
    **options: Unpack[shared.Shared],
) -> Result:
    """Run each workload with each combination of the values in `vary`, in paired blocks.

    The first arm is the baseline. Blocks are added until every answer is clear or the budget (ten
    minutes) ends; or exactly `repeats` times. `device` and `node` also take "all"; `ranks` is a job's size. With
    `fail_if_slower`, in percent, `result.exit_code` is 1 if an arm is slower by more than that, 0 if none is,
    and 3 if that was not decided.
    `commits` are git revisions of one script. In place of workloads, it takes the names of stored runs.

        result = paceline.compare("train.py", vary={"threads": [1, 2, 4]})
        print(result.arms[["name", "rate", "speedup_value", "answer"]])
    """
    if fail_if_slower is not None and not (isinstance(fail_if_slower, (int, float)) and 0 <= fail_if_slower < math.inf):
        raise UsageError(f"fail_if_slower must be a percentage of 0 or more, not {fail_if_slower!r}.")
    several = isinstance(workload, Sequence) and not isinstance(workload, str)
    given: list[Any] = list(workload.values() if isinstance(workload, Mapping) else workload if several else [workload])  # type: ignore[arg-type]
    if studies := studies_named(given, options.get("home")):
        if vary or commits or repeats:
            raise UsageError("Stored runs are compared as they are, with no --vary, --commits or --repeats.")
        return compare_stored(Compare, studies, shared.check(options, []), fail_if_slower)
    programs = [prepare(one) for one in given]
    if commits is not None:
        if (
            isinstance(commits, str)
            or len(commits) < 2
            or [one.kind for one in programs] not in ([ProgramKind.SCRIPT], [ProgramKind.MODULE])
        ):
            raise UsageError("--commits takes two revisions and one script: --commits HEAD~1 HEAD train.py.")
        programs = [revisions.at(programs[0], one) for one in commits]
    labels = (
        [str(key) for key in workload] if isinstance(workload, Mapping) and not commits else _names(programs, commits)
    )
    checked = shared.check(options, programs, default_budget=shared.DEFAULT_BUDGET_SECONDS if repeats is None else None)
    check_count("repeats", repeats, 2, 10_000)
    varied = _parse_vary(vary or {}, shared.placeholders_of(programs))
    count = len(programs) * math.prod(len(values) for values in varied.values())
    if count < 2 and (not programs or [ALL] not in [varied.get("device"), varied.get("node")]):
        raise UsageError("There is nothing to compare. Give two values, as in --vary threads=1,2, or two scripts.")
    if count > MOST_ARMS:
        raise UsageError(
            f"That makes {count:,} arms, and the most is {MOST_ARMS}. To search a large space, use `tune`."
        )
    if "ranks" in varied and "ranks" not in shared.placeholders_of(programs):
        programs = [_for_several_ranks(one) for one in programs]
    plan = ComparePlan(vary=varied, names=labels, repeats=repeats, fail_if_slower=fail_if_slower)
    return lifecycle.start(Compare, name or programs[0].name, programs, checked, plan)


def _for_several_ranks(program: Program) -> Program:
    if program.launch is None:
        raise UsageError(
            f"To vary the ranks, put a launcher first: torchrun {program.name}. "
            "If the script starts them itself, write {ranks} in its arguments."
        )
    # As with several, one rank then keeps to one thread, so that the arms differ in nothing else.
    return replace(program, launch=replace(program.launch, ranks=None)) if program.launch.ranks == 1 else program


def _names(programs: Sequence[Program], commits: Sequence[str] | None) -> list[str]:
    """By what tells them apart."""
    if commits:
        hashes = [(one.commit or "")[:7] for one in programs]
        return [name if name[:7] == short else f"{name} ({short})" for name, short in zip(commits, hashes, strict=True)]
    names = [one.name for one in programs]
    if len(set(names)) < len({one.source for one in programs} - {None}):
        top = os.path.commonpath([one.source for one in programs if one.source])
        names = [
            os.path.relpath(one.source, top) if one.kind == ProgramKind.SCRIPT and one.source else one.name
            for one in programs
        ]
    if len(set(names)) < len({(name, one.args) for name, one in zip(names, programs, strict=True)}):
        names = [" ".join([name, *one.describe().args]) for name, one in zip(names, programs, strict=True)]
    return [
        f"{name} (imposed: {one.conditions})" if str(one.conditions) else name
        for name, one in zip(names, programs, strict=True)
    ]


def _parse_vary(vary: Mapping[str, Sequence[object] | str], own: Sequence[str]) -> dict[str, list[Value]]:
    varied: dict[str, list[Value]] = {}
    for typed, given in vary.items():
        name = typed.strip().lower()
        name = name if name in ("node", "ranks") else parsing.parse_name(typed, own=own)
        values = given.split(",") if isinstance(given, str) else list(given) if hasattr(given, "__iter__") else [given]
        if name in varied or not values:
            raise UsageError(f"Vary {name} once, with one or more values.")
        if name == "restart_every":
            raise UsageError(shared.RESTARTS_NEED_RETRAIN)
        if name in ("node", "device") and name not in own:  # the cluster decides which there are
            varied[name] = [ALL if str(one).strip().lower() == ALL else str(one).strip() for one in values]
        elif name == "ranks" and name not in own:
            varied[name] = [job_size.count("ranks", str(one).strip()) for one in values]
        else:
            varied[name] = [parsing.parse_value(name, value, own=own) for value in values]
    return varied


class Undecided(PacelineError):
    """The gate's budget ended before a single pair was measured."""

    exit_code = GateVerdict.UNDECIDED.exit_code


class _Choice(NamedTuple):
    """One value of what is varied."""

    name: str  # its part of the arm's
    change: Change = NO_CHANGE
    node: str | None = None  # that it needs
    card: str | None = None


def _choices(context: Context, name: str, values: Sequence[Value]) -> list[_Choice]:
    known, devices = [node.name for node in context.nodes], nodes.devices_of(context.nodes)
    if name == "node":
        if unknown := set(map(str, values)) - {ALL, *known}:
            raise UsageError(f"The cluster has no node {min(unknown)}. Its nodes are: {', '.join(known)}.")
        return [_Choice(f"node={node}", node=str(node)) for node in (known if ALL in values else values)]
    if name != "device" or name in shared.placeholders_of(context.programs):
        return [_Choice(str(change := Change({name: value})), change) for value in values]
    choices = []
    for text in list(devices) if ALL in values else map(str, values):
        if kind := nodes.kind_named(text, context.nodes):
            node, card = devices[kind][0]
            choices.append(_Choice(f"device={kind}", Change({"device": node.backend}), node.name, card))
            continue
        try:
            device = parsing.parse_value("device", text)
        except UsageError:
            raise nodes.lacking_device(text, context.nodes) from None
        nodes.gpus_for(device, context.nodes)
        choices.append(_Choice(f"device={device}", Change({"device": device})))
    return choices


def _arms(context: Context, plan: ComparePlan) -> list[ArmPlan]:
    arms: list[ArmPlan] = []
    axes = [_choices(context, name, values) for name, values in plan.vary.items()]
    for (number, label), chosen in itertools.product(enumerate(plan.names), itertools.product(*axes)):
        name = ", ".join([label] * (len(plan.names) > 1 or not chosen) + [choice.name for choice in chosen])
        again = sum(arm.name.partition(" (again")[0] == name for arm in arms)
        name += "" if not again else " (again)" if again == 1 else f" (again, {again})"
        change = Change({key: value for choice in chosen for key, value in choice.change.items()})
        node, ranks = next((choice.node for choice in chosen if choice.node), None), None
        card = next((choice.card for choice in chosen if choice.card and choice.node == node), None)
        if "ranks" in change and "ranks" not in shared.placeholders_of(context.programs):
            change, ranks = change.without("ranks"), int(change["ranks"])
        arms.append(ArmPlan(name=name, program=number, settings=change, node=node, ranks=ranks, card=card))
    if len(arms) == 1 and "device" not in plan.vary:
        raise UsageError(f"The cluster has one node, {context.nodes[0].name}. Join a larger one with --address.")
    return arms


class Compare(Command):
    name = "compare"

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self._plan = study.asked(ComparePlan)
        self._kind = Comparison if self._plan.fail_if_slower is None else Gate
        self._comparison = self._kind(self._plan, study.decided("arms", list[ArmPlan]) or [])

    def _so_far(self) -> Comparison:
        for recording in self.new_recordings() if self._comparison.arms else ():
            self._comparison.add(recording)
        return self._comparison

    def _request(self, context: Context, arm: ArmPlan, labels: CompareLabels, **limits: Any) -> Request:
        change, resources = (
            self.options.settings | arm.settings,
            Resources(node=arm.node, ranks=arm.ranks, card=arm.card),
        )
        request = Request(
            program=context.programs[arm.program], arm=arm.name, change=change, resources=resources, labels=labels
        )
        return replace(replace(request, seed=max(labels.round, 0), steps=self.options.steps), **limits)

    def _round(self, context: Context, number: int, **limits: Any) -> list[list[Request]]:
        """One block; or, where the arms need different nodes, one for each of those."""
        arms = {at: arm for at, arm in enumerate(self._comparison.arms) if at not in self._comparison.hopeless}
        runs, lengths = [], self.study.decided("lengths", list[int]) if number else None
        for at, arm in arms.items():
            labels = CompareLabels(arm=at, round=number, survey="epoch_seconds" in limits)
            runs.append(self._request(context, arm, labels, **limits | ({"steps": lengths[at]} if lengths else {})))
        wanted = list(dict.fromkeys(arm.node for arm in arms.values() if arm.node)) or [""]
        return [[one for one in runs if (one.resources.node or wanted[0]) == node] for node in wanted]

    def _choose_arms(self, context: Context) -> Iterator[Batch]:
        arms = _arms(context, self._plan)
        if len(arms) == 1:  # a device with none to compare it with: batch sizes show what a faster one could gain
            seconds, arm = min(5.0, max(1.0, context.seconds_left() / 10)), arms[0]
            pilot = self._request(context, arm, CompareLabels(arm=0, round=PILOT), inspect=True, seconds=seconds)
            yield Batch([[pilot]], "a first look")
            self.require_steps(recording := Recording(self.study.usable_folders()[0]))
            if size := int(pilot.change.get("batch_size") or recording.effect.get("batch_size") or 0):
                sizes = [Change({"batch_size": one}) for one in dict.fromkeys(max(1, int(size * f)) for f in _SWEEP)]
                arms = [replace(arm, name=f"{arm.name}, {one}", settings=arm.settings | one) for one in sizes]
        self._comparison = self._kind(self._plan, self.study.decide("arms", arms))

    def batches(self, context: Context) -> Iterator[Batch]:
        if not self._comparison.arms:
            yield from self._choose_arms(context)
        comparison, left, count = self._so_far(), context.seconds_left(), len(self._comparison.arms)
        # A long script is cut to a length that leaves room for several rounds. The first round finds it.
        rounds = (self._plan.repeats or _ROUNDS) + 1
        limits: dict[str, Any] = {"seconds": max(1.0, left / (rounds * count)) if self.options.budget else None}
        if isinstance(comparison, Gate) and (self.options.budget or self.options.steps):
            limits["epoch_seconds"] = left / (2 * count) if self.options.budget else 0.0
        # A run that hangs must leave time for its partners, or nothing would say whose fault that is.
        stall_limit = max(2.0, left / (count + 1)) if self.options.budget else None
        yield Batch(self._round(context, 0, stall_limit=stall_limit, **limits), "comparing")
        if not self._so_far().runs[0] and not comparison.cut:
            for one in map(Recording, self.study.usable_folders()):
                if (one.info.labels(CompareLabels).round, one.info.labels(CompareLabels).arm) == (0, 0):
                    self.require_steps(one)
        if isinstance(comparison, Gate) and comparison.surveys and len(self.study.usable_folders()) <= count:
            self.study.decide("lengths", comparison.choose_lengths(self.options.steps, context.seconds_left()))
        steps = self.study.decide("steps", self._common_steps()) or self.options.steps
        while numbers := self._so_far().rounds_to_add(context.seconds_left(), context.slots):
            blocks = [
                one for number in numbers for one in self._round(context, number, steps=steps, stall_limit=stall_limit)
            ]
            hopeless = comparison.hopeless
            yield Batch(blocks, "comparing", until=lambda: self._so_far().hopeless != hopeless)  # noqa: B023

    def _common_steps(self) -> int | None:
        if isinstance(self._comparison, Gate) and self._comparison.surveys:
            return min(self.study.decided("lengths", list[int]) or [0]) or None
        return self.study.decided("steps", int) or self._comparison.common_steps()

    def read(self) -> Outcome:
        comparison, study = self._so_far(), self.study
        indices = range(len(comparison.arms))
        if isinstance(comparison, Gate):
            comparison.fall_back_on_survey()
        if not comparison.arms or not comparison.runs[0]:
            troubles = [comparing.why_unmeasured(comparison, index) for index in indices]
            if any(map(comparison.hangs, indices)):
                raise PacelineError(" ".join(filter(None, troubles[1:])))
            text = " ".join(
                [f"{study.name} has nothing to compare with.", *filter(None, troubles), *notes.on_study(study)]
            )
            had_no_time = isinstance(comparison, Gate) and not any(comparison.crashes.values())
            kind = Undecided if had_no_time else PacelineError
            raise kind(f"{text} If it lacked the time, {hints.more_budget(study)} goes on.")
        arms = [arm_of(comparison, index) for index in indices]
        arms = [replace(arms[index], verdict=comparing.verdict_on(comparison, index, arms)) for index in indices]
        typical = min(one.run for one in comparison.runs[0].values() if one.shape == arms[0].shape)
        recording = comparison.pilot or Recording(study.folder / "runs" / typical)
        outcome = self.outcome(
            recording, judge(recording), comparing.on_comparison(study, comparison, arms, self._common_steps())
        )
        outcome = replace(
            outcome,
            arms=arms,
            headroom=headroom_of(comparison),
            exit_code=0,
            moved=statements_that_moved(comparison, arms, study.folder / "runs"),
        )
        if not isinstance(comparison, Gate):
            return outcome
        worst = max(map(comparison.check, indices[1:]), key=list(GateVerdict).index, default=GateVerdict.UNDECIDED)
        closing = gate.on_check(study, comparison, worst)
        return replace(outcome, check=worst, exit_code=worst.exit_code, notes=[*outcome.notes, closing])
