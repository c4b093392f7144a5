"""A distributed job, in words and as JSON."""

from collections.abc import Sequence

from paceline.analysis.evidence import Evidence
from paceline.analysis.job import Job
from paceline.analysis.scaling import RankWork, Scaling
from paceline.core.serial import Json
from paceline.core.units import ms
from paceline.report.plain import pick
from paceline.report.words import VISIBLE_SHARE, counted, listed, phase_name
from paceline.study.arm import Arm

_MAX_NAMED_RANKS = 8
_WORK = {
    RankWork.SPLIT: "The work is split among the ranks.",
    RankWork.MULTIPLIED: (
        "The work is multiplied, not split: each rank does as much as before, so the job ends no sooner."
    ),
    None: "Whether the work is split was not seen.",
}


def stragglers(job: Job | None) -> list[str]:
    """Name the rank that the others wait for, if there is one."""
    if job is None or job.straggler is None:
        return []
    worst = job.straggler
    on_node = f" (on {worst.node})" if len(job.nodes) > 1 else ""
    text = (
        f"Rank {worst.rank}{on_node} straggles: the others wait {ms(worst.late_ms)} for it in a step of "
        f"{ms(job.compared.step_ms)}, mostly for its {phase_name(worst.phase)} phase."
    )
    others = [str(member.rank) for member in job.ranks if member.straggles and member.rank != worst.rank]
    if len(others) > _MAX_NAMED_RANKS:
        others = [*others[:_MAX_NAMED_RANKS], f"{len(others) - _MAX_NAMED_RANKS:,} more"]
    if others:
        text += f" Also late: {listed(others)}."
    return [text]


def summary(job: Job | None) -> list[str]:
    """Return the headline's sentence on the job's size and its communication."""
    if job is None or job.compared.communication_share is None:
        return []
    size = f"{len(job.ranks):,} ranks on {counted(max(1, len(job.nodes)), 'node')}"
    communication, waiting = job.compared.communication_share, job.compared.waiting_share
    return [f"{size}: communication {communication:.0%} of the time, waiting for the last {waiting:.0%}."]


def fields(job: Job | None) -> Json:
    if job is None:
        return {"ranks": [], **dict.fromkeys(("straggler", "communication_share", "waiting_share"))}
    straggler = job.straggler.rank if job.straggler else None
    return {"ranks": job.ranks, "straggler": straggler, **pick(job.compared, "communication_share", "waiting_share")}


def notes(evidence: Evidence) -> list[str]:
    """Say which ranks were recorded, and whether a straggler's node may be at fault."""
    process, job = evidence.recording.process, evidence.job
    recorded = len(evidence.recording.ranks) or 1
    lines = []
    if (process.ranks or 1) > recorded:
        lines.append(f"Only {recorded:,} of its {process.ranks:,} ranks were recorded.")
    if job is None:
        return lines
    is_even = job.straggler is None and not evidence.slow_node
    even = ", and none straggles" if is_even else ""
    lines.append(f"{recorded:,} ranks were recorded{even}; this is rank {process.rank}, with the samples of all.")
    if job.straggler and evidence.follows_rank:
        lines.append(f"On another node rank {job.latest.rank} is still the last, so its node is not at fault.")
    elif job.straggler and job.late_node and not evidence.slow_node:
        why = "`diagnose` moves the ranks to find out, if its --budget has room for two more runs."
        if evidence.swapped:
            why = "With the ranks moved, the waiting followed neither."
        lines.append(f"Whether the rank is at fault, or its node {job.late_node}, is open. {why}")
    return lines


def scaling(arms: Sequence[Arm]) -> list[str]:
    """Return a line for each arm that has another number of ranks than the first."""
    return [_describe_scaling(arm.name, arm.scaling) for arm in arms[1:] if arm.scaling]


def _describe_scaling(name: str, scaled: Scaling) -> str:
    efficiency = scaled.efficiency
    text = f"{name} has an efficiency of {efficiency.value:.0%} (95%: {efficiency.low:.0%}-{efficiency.high:.0%})"
    shares = {
        "communication": scaled.communication_share,
        "waiting for the last rank": scaled.waiting_share,
        "each rank's own work being slower": scaled.slower_share,
    }
    losses = [f"{share:.0%} to {reason}" for reason, share in shares.items() if share and share >= VISIBLE_SHARE]
    if losses:
        text += f", and loses {listed(losses)}"
    return f"{text}. {_WORK[scaled.work]}"
