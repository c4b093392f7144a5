"""A cause: its evidence, the changes that would test it, and its advice. Its folder's name is its id."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar

from paceline.analysis.account import Row
from paceline.analysis.evidence import Evidence
from paceline.analysis.hotspots import Hotspot
from paceline.analysis.kinds import Kind
from paceline.analysis.profile import LineTime
from paceline.analysis.trace.evidence import Cost, TraceEvidence
from paceline.core.catalog import classes_in_rules
from paceline.core.change import Change, Edit, Experiment, Value
from paceline.core.policy import POLICY
from paceline.core.units import ms
from paceline.core.values import Location
from paceline.probe.events import OnGpu
from paceline.probe.experiments import ONCE_IN
from paceline.probe.plugins import Instrument
from paceline.storage.recording.profile import Place


@dataclass(frozen=True)
class Intervention:
    """One way to test a suspicion."""

    settings: Mapping[str, Value]
    label: str  # completes "...: 5.8x faster"
    fix: str | None = None  # what was tested, if that is not the suspicion's own advice
    decisive: bool = True  # False if finding no gain says little about the cause, as with more workers on few cores
    representative: bool = True  # False if it leaves a training too unlike the user's to search for further faults

    edits: tuple[Edit, ...] = ()  # these prove something only if the weights come out the same
    other_data: bool = False  # the training then sees other data, so its loss is expected to differ
    only_a_ceiling: bool = False  # whatever it gains, it proves no cause

    @property
    def change(self) -> Change:
        return Change(self.settings, self.edits)


@dataclass(frozen=True)
class Hypothesis:
    summary: str  # the evidence, in numbers
    fix: str
    where: Location | None = None
    interventions: tuple[Intervention, ...] = ()  # tried in order
    _: KW_ONLY
    key: str = ""  # tells apart several of one cause
    # The share of the slow steps' time that is measured to be lost here; None if only a test can tell.
    share: float | None = None
    # Its gauge keeps rising, so a small cost now will be a large one later.
    grows: bool = False
    # For a cause in the machine rather than the code: whether its gauge moves with the slowdown.
    # If so it stands in place of the lines where the time shows; if not it says nothing about them.
    explains: bool | None = None
    # It costs the same from start to end, so it cannot be what makes a run slow down.
    constant: bool = False
    # It strikes during the steps that otherwise count as warm-up.
    from_first_step: bool = False
    # The statements whose time it accounts for. Another finding on the same ones is then not needed.
    lines: frozenset[Location] = frozenset()
    # It is tested on the wall time, evaluation included, of at least so many steps.
    wall_steps: int | None = None
    # There is no evidence yet: it is a finding only if its remedy proves it.
    speculative: bool = False
    located_from: float = POLICY.locating_share
    hotspot: Hotspot | None = None  # its rows of the account
    rank: int | None = None  # of a job, if the others wait for this one
    shown: bool = False  # an experiment has shown where it is, although that is no line


class Cause:
    title: ClassVar[str]  # completes "No sign of ..."
    instrument: ClassVar[type[Instrument] | None] = None  # if that fails, the cause is not measured
    within: ClassVar[tuple[str, ...]] = ()  # the general causes that it would otherwise be reported as
    general: ClassVar[bool] = False
    catch_all: ClassVar[bool] = False  # it only says that a statement is costly, and gives no reason
    unlisted_on_cpu: ClassVar[bool] = False  # or "Not measured" would be a long list
    # If its cost shows on other statements than its own: the kind as which the account moves it there, once measured.
    spreads_as: ClassVar[Kind | None] = None

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        raise NotImplementedError

    def in_trace(self, trace: TraceEvidence) -> list[Hypothesis]:
        """What a profiler's trace shows of it."""
        return []

    def is_listed(self, evidence: Evidence) -> bool:
        """Whether a result says so, when there is no sign of it."""
        return not self.unlisted_on_cpu or bool(evidence.events(OnGpu))

    def unmeasured(self, evidence: Evidence) -> str | None:
        """Why this recording cannot speak to the cause, if it cannot."""
        return None


class TraceCause(Cause):
    """One that a GPU's timeline shows."""

    unlisted_on_cpu = True
    on_one_statement: ClassVar[bool] = False  # it is the reason for the time that the account gives to its line

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        return [self.in_study(one, evidence) for one in self.in_trace(evidence.trace)] if evidence.trace else []

    def in_study(self, hypothesis: Hypothesis, evidence: Evidence) -> Hypothesis:
        return replace(
            hypothesis,
            interventions=tuple(self.interventions(hypothesis, evidence)),
            share=hypothesis.share and hypothesis.share * evidence.usual_share,
            constant=True,
            lines=frozenset([hypothesis.where] if hypothesis.where and self.on_one_statement else ()),
        )

    def interventions(self, hypothesis: Hypothesis, evidence: Evidence) -> Iterable[Intervention]:
        return ()

    def unmeasured(self, evidence: Evidence) -> str | None:
        return None if evidence.trace else "no trace of the GPU was taken"


class JobCause(Cause):
    """One that only a job of several ranks can have."""

    def is_listed(self, evidence: Evidence) -> bool:
        return evidence.job is not None


def at_operator(cost: Cost) -> str:
    """To follow a sentence on its time."""
    return f" The largest part is in {cost.operator}." if cost.operator else ""


def context_of(entry: LineTime) -> str:
    """Where a line runs and what it calls, to follow a statement about its time."""
    parts = [f"in {call}"] if (call := public_name(entry.call)) else []
    parts += ["in the kernels that it launches"] if entry.on_device else []
    parts += {Place.WORKER: ["in a loader worker"], Place.THREAD: ["in another thread"]}.get(entry.place, [])
    parts += [f"called from {entry.callers[-1]}"] if entry.callers else []
    return f" ({', '.join(parts)})" if parts else ""


def public_name(call: str | None) -> str | None:
    """A library's function as its users know it."""
    if call is None or call.startswith(("<", "?")):
        return None
    package, *inner = call.replace(".<locals>", "").split(".")
    if inner[-1:] in (["__getitem__"], ["__setitem__"]):
        return f"{package} indexing"
    if inner[-1:] in (["__format__"], ["__repr__"], ["__str__"], ["_str"]):
        return f"{package}'s formatting as text"
    if "DataLoader" in call or "dataloader" in call:
        return "the DataLoader"
    public = [name for name in inner[-2:] if name[0].isupper() or (name is inner[-1] and name[0] != "_")]
    return ".".join([package, *public])


def cost_of(hotspot: Hotspot) -> str:
    """The sentence that a finding on costly statements begins with."""
    top, others = hotspot.top, len(hotspot.lines) - 1
    parts = [f"in {call}"] if (call := public_name(top.call)) else []
    parts += {Place.WORKER: ["in a loader worker"], Place.THREAD: ["in another thread"]}.get(top.place, [])
    parts += [f"called from {top.path[-2]}"] if len(top.path) > 1 else []
    subject = f"This statement and {others} more beside it take" if others else "This statement takes"
    context = f" ({', '.join(parts)})" if parts else ""
    return f"{subject} {ms(hotspot.ms)} a step{context}, {hotspot.share:.0%} of the time."


def on_statements(hotspot: Hotspot, summary: str, fix: str, *interventions: Intervention) -> Hypothesis:
    """A suspicion that costly statements need not cost so much, from the first step to the last."""
    where = hotspot.top.where
    return Hypothesis(
        summary,
        fix,
        where,
        interventions,
        key=str(where),
        share=hotspot.share,
        constant=True,
        lines=hotspot.lines,
        wall_steps=0,
        hotspot=hotspot,
    )


def thinning(evidence: Evidence, row: Row, fix: str | None = None) -> tuple[Intervention, ...]:
    """Run it only now and then: as a whole, from the training loop; or else the costly statement alone."""
    if row.via is not None:
        edits = [Edit(Experiment.THIN, row.via.module, function=row.via.function)]
    else:
        edits = [evidence.edit(Experiment.THIN, where) for where in dict.fromkeys([*row.path[:1], *row.path[-1:]])]
    return tuple(
        Intervention({}, f"With the work at {edit.place} done once in {ONCE_IN} times", fix, edits=(edit,))
        for edit in edits
    )


def all_causes() -> Mapping[str, Cause]:
    return {name: cause() for name, cause in classes_in_rules("detect", Cause).items()}
