"""The base classes of each rule's detect.py. A cause's id is the name of its folder."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from paceline.analysis.account import Account
from paceline.analysis.evidence import Evidence
from paceline.analysis.kinds import Kind
from paceline.analysis.trace.evidence import TraceEvidence
from paceline.core.catalog import classes_in_rules
from paceline.core.values import Location
from paceline.probe.events import OnGpu
from paceline.probe.plugins import Instrument
from paceline.rules.hypothesis import Hypothesis, Intervention

if TYPE_CHECKING:
    from paceline.rules.finding import Finding


class Cause:
    """One reason why a training can be slow. A subclass finds its signs, and declares how it is ranked."""

    # Completes "No sign of ...".
    title: ClassVar[str]
    # The instrument that gathers its evidence. If that fails, the cause is reported as not measured.
    instrument: ClassVar[type[Instrument] | None] = None
    # The ids of the broader causes that it would otherwise be reported as.
    within: ClassVar[tuple[str, ...]] = ()
    # It goes by the account alone, so a specific cause on the same statement takes its place.
    general: ClassVar[bool] = False
    # It only says that a statement is costly, and gives no reason.
    catch_all: ClassVar[bool] = False
    # It claims that the update does not need some work, so it is no finding if skipping that changes the weights.
    withdrawn_if_refuted: ClassVar[bool] = False
    # A training in one process can have it only on a GPU.
    needs_gpu: ClassVar[bool] = False
    # Results on a CPU leave it out, or "Not measured" would be a long list.
    unlisted_on_cpu: ClassVar[bool] = False
    # If its cost shows on other statements than its own: the kind as which the account moves it there, once measured.
    spreads_as: ClassVar[Kind | None] = None
    # A note for the report of a trace file in which it is found.
    trace_caveat: ClassVar[str | None] = None

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        """Return the hypotheses that a recording supports."""
        raise NotImplementedError

    def in_trace(self, trace: TraceEvidence) -> list[Hypothesis]:
        """Return the hypotheses that a profiler's trace supports, with no recording beside it."""
        return []

    def is_listed(self, evidence: Evidence) -> bool:
        """Whether a result mentions the cause when there is no sign of it."""
        return not self.unlisted_on_cpu or bool(evidence.events(OnGpu))

    def unmeasured(self, evidence: Evidence) -> str | None:
        """Return why this recording cannot show the cause, or None if it can."""
        return None

    def amend_account(self, account: Account, finding: "Finding", evidence: Evidence) -> Account:
        """Return the account, corrected by what has been learnt about one of this cause's findings."""
        proof, verdict = finding.proof, evidence.verdict
        if self.spreads_as is None or proof is None or not proof.gains:
            return account
        share = finding.lost_share or 0.0
        # In a run that slows down, that share is of the slow steps, and the account is of all steps.
        if verdict.worsens and proof.early:
            share = share * (verdict.slow_ms or 0) / (verdict.mean_ms or 1)
        elif verdict.worsens:
            share = (verdict.lost_share or 0) * (proof.cured or 0)
        return account.with_cost(finding.cause, finding.where, self.spreads_as, share)


class TraceCause(Cause):
    """A cause that a GPU's timeline shows. A subclass defines `in_trace`, and `interventions` if it can be tested."""

    needs_gpu = True
    unlisted_on_cpu = True
    # It is the reason for the time that the account gives to its line.
    on_one_statement: ClassVar[bool] = False

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        if evidence.trace is None:
            return []
        return [self._for_recording(hypothesis, evidence) for hypothesis in self.in_trace(evidence.trace)]

    def interventions(self, hypothesis: Hypothesis, evidence: Evidence) -> Iterable[Intervention]:
        """Return the tests of a hypothesis from `in_trace`, in the order to try them."""
        return ()

    def unmeasured(self, evidence: Evidence) -> str | None:
        return None if evidence.trace else "no trace of the GPU was taken"

    def _for_recording(self, hypothesis: Hypothesis, evidence: Evidence) -> Hypothesis:
        """Add the tests, and scale the share from the few traced steps to the whole recording."""
        share = hypothesis.share
        if share:
            share *= evidence.usual_share
        lines: frozenset[Location] = frozenset()
        if self.on_one_statement and hypothesis.where:
            lines = frozenset([hypothesis.where])
        interventions = tuple(self.interventions(hypothesis, evidence))
        return replace(hypothesis, interventions=interventions, share=share, constant=True, lines=lines)


class JobCause(Cause):
    """A cause that only a distributed job of several ranks can have."""

    def is_listed(self, evidence: Evidence) -> bool:
        return evidence.job is not None


def all_causes() -> Mapping[str, Cause]:
    """Return every cause by its id, in alphabetical order."""
    return {name: cause_class() for name, cause_class in classes_in_rules("detect", Cause).items()}
