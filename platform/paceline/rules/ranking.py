"""Choose the findings to report, and order them by the time lost.

Several rules often see the same lost time: a leaking hook is also a line whose time grows. The ranking gives that
time to the most specific finding that is measured. It names no cause, and goes by what each `Cause` declares.
"""

from collections.abc import Sequence
from dataclasses import replace

from paceline.core.policy import POLICY
from paceline.rules.cause import all_causes
from paceline.rules.finding import Finding, FindingStatus


def ranked(suspects: Sequence[Finding]) -> list[Finding]:
    """Return the findings of a recording: most time lost first, and ruled-out ones last."""
    findings = [finding for finding in suspects if not finding.no_gain_seen and not finding.is_withdrawn]
    findings = [finding for finding in findings if not any(_replaces(other, finding) for other in findings)]
    findings = [finding for finding in findings if not _adds_nothing(finding, findings)]
    findings = _without_explained_time(findings)
    findings = _scaled_to_the_whole(findings)
    return sorted(findings, key=_order)


def ranked_in_trace(suspects: Sequence[Finding[None]]) -> list[Finding[None]]:
    """Return the findings of a trace file, most time lost first.

    No experiment can divide the time between two findings here, so a specific cause hides the broader specific ones.
    """
    causes = all_causes()
    hidden = {name for finding in suspects for name in finding.rule.within if not causes[name].general}
    findings = [finding for finding in suspects if finding.cause not in hidden]
    return sorted(findings, key=lambda finding: -(finding.hypothesis.share or 0))


def _replaces(specific: Finding, general: Finding) -> bool:
    """Whether the specific finding explains the general one so fully that only it is reported."""
    if general.gains or not specific.contains(general) or not _is_credible(specific):
        return False
    if general.where is None:
        return True
    if specific.proof is not None and specific.gains:
        cured = specific.proof.cured
        return cured is not None and cured >= POLICY.wholly_cured
    return bool(specific.hypothesis.explains)


def _is_credible(finding: Finding) -> bool:
    """Whether neither its experiment nor its metric speaks against a finding."""
    status = finding.status
    if status == FindingStatus.RULED_OUT:
        return False
    if finding.proof is not None and finding.proof.recurred and status == FindingStatus.SUSPECTED:
        return False  # it was tested, and gained too little
    if finding.gains:
        return status == FindingStatus.PROVEN
    return finding.hypothesis.explains is not False


def _adds_nothing(finding: Finding, findings: Sequence[Finding]) -> bool:
    """Whether it is a suspected catch-all beside a finding, of any status, that names the same statement."""
    if not finding.rule.catch_all or finding.is_measured:
        return False
    return any(other.contains(finding) for other in findings)


def _without_explained_time(findings: Sequence[Finding]) -> list[Finding]:
    """Take from each finding the time that more specific ones explain, and drop those with none left."""
    kept = []
    for finding in findings:
        left = finding.left_beside(findings)
        if left is None:
            kept.append(replace(finding, discount=1.0))
        elif left > 0:
            kept.append(replace(finding, discount=left))
    return kept


def _scaled_to_the_whole(findings: Sequence[Finding]) -> list[Finding]:
    """Scale the shares down if they sum to more than 100%."""
    total = sum(finding.lost_share or 0.0 for finding in findings if finding.status != FindingStatus.RULED_OUT)
    return [replace(finding, discount=finding.discount / max(total, 1.0)) for finding in findings]


def _order(finding: Finding) -> tuple[bool, float, bool]:
    return finding.status == FindingStatus.RULED_OUT, -(finding.lost_share or 0.0), finding.is_general
