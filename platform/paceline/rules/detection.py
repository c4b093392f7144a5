"""Ask every rule about a recording or a trace file."""

import math
from collections.abc import Sequence
from dataclasses import replace

from paceline.analysis.account import Account
from paceline.analysis.evidence import Evidence
from paceline.analysis.trace.evidence import TraceEvidence
from paceline.rules.cause import Cause, all_causes
from paceline.rules.finding import Finding
from paceline.rules.hypothesis import Hypothesis

_MAY_ONLY_WAIT = " The statement may only be waiting for kernels launched just before it; `paceline diagnose` can tell."


def suspects_in(evidence: Evidence) -> list[Finding]:
    """Return an untested finding for each hypothesis that a rule raises on a recording, in no order."""
    if not evidence.verdict.judged.any():
        return []
    suspects = []
    for name, cause in all_causes().items():
        for raised in cause.suspect(evidence):
            hypothesis = _with_place(raised, evidence)
            if evidence.slow_node and hypothesis.rank is not None and not hypothesis.shown:
                continue  # what is slow on a slow node alone is no fault of the script's
            suspects.append(Finding(cause=name, hypothesis=hypothesis, evidence=evidence))
    return suspects


def _with_place(hypothesis: Hypothesis, evidence: Evidence) -> Hypothesis:
    """Settle the statement and the rank that a hypothesis names, and doubt a statement that may only wait."""
    where, rank = evidence.owners.named(hypothesis.where), hypothesis.rank
    if evidence.job is not None and rank is None:
        rank = evidence.job.rank_at({where, *hypothesis.lines})
    if hypothesis.share and evidence.may_only_wait(where):
        hypothesis = replace(hypothesis, summary=hypothesis.summary + _MAY_ONLY_WAIT, located_from=math.inf)
    return replace(hypothesis, where=where, rank=rank)


def suspects_in_trace(trace: TraceEvidence) -> list[Finding[None]]:
    """Return a finding for each hypothesis that a rule raises on a trace file, in no order."""
    if not trace.steps.count:
        return []  # the start-up cannot be told from the training
    return [
        Finding(cause=name, hypothesis=hypothesis, evidence=None)
        for name, cause in all_causes().items()
        for hypothesis in cause.in_trace(trace)
    ]


def other_causes(suspects: Sequence[Finding], evidence: Evidence) -> dict[str, str | None]:
    """Map each cause that is not suspected to why it could not be measured, or to None if there is no sign of it."""
    if not evidence.verdict.judged.any():
        return {}
    causes = all_causes()
    suspected = {finding.cause for finding in suspects if not finding.is_withdrawn}
    # "No sign of" a broader cause would contradict the suspect within it.
    broader = {name for suspect in suspected for name in causes[suspect].within}
    others = {}
    for name, cause in causes.items():
        if name in suspected or not cause.is_listed(evidence):
            continue
        reason = _why_unmeasured(cause, evidence)
        if reason or name not in broader:
            others[name] = reason
    return others


def _why_unmeasured(cause: Cause, evidence: Evidence) -> str | None:
    instruments = [cause.instrument.name] if cause.instrument else []
    if evidence.recording.has_failed(*instruments):
        return "its instrument failed"
    return cause.unmeasured(evidence)


def account_with(evidence: Evidence, suspects: Sequence[Finding]) -> Account:
    """Return the recording's account, corrected by what the experiments have shown."""
    account = evidence.account
    for finding in suspects:
        account = finding.rule.amend_account(account, finding, evidence)
    return account
