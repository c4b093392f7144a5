"""Turn suspicions, and the proofs that there are, into findings in the order they are reported."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from paceline.analysis.account import Account
from paceline.analysis.evidence import Evidence
from paceline.analysis.kinds import Kind
from paceline.core.change import Change
from paceline.core.policy import POLICY
from paceline.core.values import StrEnum
from paceline.rules.cause import Hypothesis, Intervention, all_causes
from paceline.rules.proof import Proof


class FindingStatus(StrEnum):
    """docs/causes.md defines them."""

    PROVEN = "proven"
    LOCATED = "located"
    SUSPECTED = "suspected"
    RULED_OUT = "ruled_out"


@dataclass(frozen=True, kw_only=True, eq=False)
class Finding:
    """A suspicion, and what has been learnt about it so far."""

    cause: str
    hypothesis: Hypothesis
    evidence: Evidence
    intervention: Intervention | None = None
    proof: Proof | None = None
    once_in: int | None = None  # the number of runs, if only one of them showed it
    after: tuple[str, ...] = ()  # the causes that had been removed when it was measured
    scale: float = 1.0  # of the time that was left then
    untestable: tuple[Change, ...] = ()
    budget_to_settle: int | None = None  # if what was left of the budget was too little
    refuted: bool = False  # its edits changed the weights, or the value that they were to keep
    discount: float = 1.0  # of its share, for what other findings account for

    @property
    def identity(self) -> tuple[str, str]:
        return self.cause, self.hypothesis.key

    @property
    def is_general(self) -> bool:
        return all_causes()[self.cause].general

    @property
    def gains(self) -> bool:
        return self.proof is not None and self.proof.gains

    @property
    def small_gain(self) -> bool:
        return self.proof is not None and self.proof.small_gain

    @property
    def still_growing(self) -> bool:
        return self.hypothesis.grows and self.evidence.recording.cut_short

    @property
    def status(self) -> FindingStatus:
        proof, hypothesis = self.proof, self.hypothesis
        if proof is not None and proof.proves:
            return FindingStatus.PROVEN
        decisive = self.intervention is not None and self.intervention.decisive
        if proof is not None and proof.rules_out and decisive and not self.still_growing:
            return FindingStatus.RULED_OUT
        measured = self.gains or (not self.once_in and (hypothesis.share or 0) >= hypothesis.located_from)
        return FindingStatus.LOCATED if hypothesis.shown or (measured and hypothesis.where) else FindingStatus.SUSPECTED

    @property
    def is_measured(self) -> bool:
        return self.status in (FindingStatus.PROVEN, FindingStatus.LOCATED)

    @property
    def fix(self) -> str:
        """What was tested, if that gained."""
        return (
            self.intervention.fix if self.intervention and (self.gains or self.small_gain) else None
        ) or self.hypothesis.fix

    @property
    def ceiling(self) -> float | None:
        """The most that fixing it could gain, where its time is known."""
        if self.hypothesis.share is None or self.status == FindingStatus.RULED_OUT:
            return None
        return max(1 / (1 - min(self.hypothesis.share, 0.99)), self.proof.speedup.value if self.proof else 1.0)

    @property
    def lost_share(self) -> float | None:
        own = self._own_share
        return None if own is None else own * self.discount / (self.once_in or 1)

    @property
    def _own_share(self) -> float | None:
        if self.proof is not None and (self.gains or self.small_gain or self.hypothesis.share is None):
            of_a_slow_step = 1 / (self.evidence.verdict.slowdown or 1) if self.proof.early else 1
            return self.scale * of_a_slow_step * max(0.0, 1 - 1 / self.proof.speedup.value)
        return None if self.hypothesis.share is None else self.scale * min(self.hypothesis.share, 1.0)

    @property
    def no_gain_seen(self) -> bool:
        """Tested with no gain, but too noisily to be ruled out: that is no finding either way."""
        proof = self.proof
        tested = proof is not None and proof.recurred and proof.speedup.value < proof.policy.negligible_gain
        return (
            tested
            and not self.hypothesis.speculative
            and self.status == FindingStatus.SUSPECTED
            and not (self.still_growing or self.small_gain)
        )

    @property
    def is_withdrawn(self) -> bool:
        """A guess that no experiment bore out, or side work that the update turns out to need."""
        needed = self.refuted and self.cause in ("side_work", "frequent_collective")
        return (self.hypothesis.speculative or needed) and not self.gains

    def overlaps(self, other: Finding) -> bool:
        return bool(other.hypothesis.lines & {*self.hypothesis.lines, self.hypothesis.where})

    def contains(self, other: Finding) -> bool:
        """Whether the other is this one seen in general terms."""
        ours, theirs = self.hypothesis.share, other.hypothesis.share
        if other.hypothesis.lines and not self.is_general and ours and theirs and ours < 0.6 * theirs:
            return False  # collections that a loop sets off are a part of its time, but need not be most of it
        listed = other.cause in all_causes()[self.cause].within
        if self.hypothesis.lines and other.hypothesis.lines:
            return (listed or (other.is_general and not self.is_general)) and self.overlaps(other)
        return listed or (other.is_general and not self.is_general and self.overlaps(other))

    def left_beside(self, others: Iterable[Finding]) -> float | None:
        """The share of its time that the measured findings inside it leave unexplained; None if there are none."""
        inside = [
            one for one in others if one.contains(self) and (one.is_measured or one.gains) and not one.is_withdrawn
        ]
        if any(
            one.hypothesis.where == self.hypothesis.where and (one.gains or one.after == self.after) for one in inside
        ):
            return 0.0  # one finding a statement
        if self.cause == "costly_line" and any(self.hypothesis.where in one.hypothesis.lines for one in inside):
            return 0.0
        inside = [one for one in inside if one.after == self.after]
        if not inside or not self._own_share:
            return None
        left = self._own_share - sum(
            max(one._own_share or 0, one.scale * (one.hypothesis.share or 0)) for one in inside
        )
        return left / self._own_share if left >= POLICY.locating_share * self.scale else 0.0


def suspects_in(evidence: Evidence) -> list[Finding]:
    causes = all_causes() if evidence.verdict.judged.any() else {}
    found = [
        Finding(cause=name, hypothesis=_placed(one, evidence), evidence=evidence)
        for name in causes
        for one in causes[name].suspect(evidence)
    ]
    # What is slow on a slow node alone is no fault of the script's.
    return [one for one in found if not evidence.slow_node or one.hypothesis.rank is None or one.hypothesis.shown]


def _placed(hypothesis: Hypothesis, evidence: Evidence) -> Hypothesis:
    where, rank = evidence.owners.named(hypothesis.where), hypothesis.rank
    if evidence.job is not None and rank is None:
        rank = evidence.job.rank_at({where, *hypothesis.lines})
    if hypothesis.share and evidence.may_only_wait(where):
        doubt = " The statement may only be waiting for kernels launched just before it; `paceline diagnose` can tell."
        hypothesis = replace(hypothesis, summary=hypothesis.summary + doubt, located_from=math.inf)
    return replace(hypothesis, where=where, rank=rank)


def _stands_above(specific: Finding, general: Finding) -> bool:
    if not specific.contains(general) or specific.status == FindingStatus.RULED_OUT:
        return False
    if specific.proof is not None and specific.proof.recurred and specific.status == FindingStatus.SUSPECTED:
        return False  # it was tested, and gained too little
    if specific.gains:
        return specific.status == FindingStatus.PROVEN
    return specific.hypothesis.explains is not False


def _replaces(specific: Finding, general: Finding) -> bool:
    if not _stands_above(specific, general) or general.gains:
        return False
    if specific.proof is not None and specific.gains:
        cured = specific.proof.cured
        return general.hypothesis.where is None or (cured is not None and cured >= POLICY.wholly_cured)
    return bool(specific.hypothesis.explains) or general.hypothesis.where is None


def ranked(suspects: Sequence[Finding]) -> list[Finding]:
    """Most time lost first, ruled-out ones last. A specific cause takes its time from the general one around it."""
    shown = [one for one in suspects if not (one.no_gain_seen or one.is_withdrawn)]
    shown = [one for one in shown if not any(_replaces(other, one) for other in shown)]
    # A catch-all says nothing beside a finding that names the same statement, whatever its status.
    shown = [
        one
        for one in shown
        if not (one.cause == "costly_line" and not one.is_measured and any(other.contains(one) for other in shown))
    ]
    left = {one: one.left_beside(shown) for one in shown}
    shown = [replace(one, discount=left[one] or 1.0) for one in shown if left[one] != 0]
    total = sum(one.lost_share or 0.0 for one in shown if one.status != FindingStatus.RULED_OUT)
    shown = [replace(one, discount=one.discount / max(total, 1.0)) for one in shown]
    return sorted(
        shown, key=lambda one: (one.status == FindingStatus.RULED_OUT, -(one.lost_share or 0.0), one.is_general)
    )


def account_with(evidence: Evidence, suspects: Sequence[Finding]) -> Account:
    """The account, with what the experiments have shown."""
    account, verdict = evidence.account, evidence.verdict
    for one in suspects:
        if one.cause == "side_work" and (one.gains or one.refuted):
            account = account.with_kind(one.hypothesis.lines, Kind.UPKEEP if one.gains else Kind.INPUT)
        elif one.cause == "thread_leak" and one.is_measured:
            account = account.with_threads_at(one.hypothesis.where)
        elif one.proof and one.gains and (kind := all_causes()[one.cause].spreads_as):
            share = one.lost_share or 0.0
            if verdict.worsens:  # that is of the slow steps, and the account is of all
                whole = (verdict.lost_share or 0) * (one.proof.cured or 0)
                share = share * (verdict.slow_ms or 0) / (verdict.mean_ms or 1) if one.proof.early else whole
            account = account.with_cost(one.cause, one.hypothesis.where, kind, share)
    return account


def other_causes(suspects: Sequence[Finding], evidence: Evidence) -> dict[str, str | None]:
    """Those that were not suspected: each with why it could not be measured, or None if there is no sign of it."""
    causes, raised = all_causes(), {one.cause for one in suspects if not one.is_withdrawn}
    found = {}
    for name, cause in causes.items() if evidence.verdict.judged.any() else ():
        if not cause.is_listed(evidence):
            continue
        failed = evidence.recording.has_failed(*([cause.instrument.name] if cause.instrument else []))
        why = "its instrument failed" if failed else cause.unmeasured(evidence)
        if name not in raised and (why or not any(name in causes[other].within for other in raised)):
            found[name] = why
    return found
