"""A distributed job, in words."""

from collections.abc import Sequence

from paceline.analysis.evidence import Evidence
from paceline.analysis.job import Job
from paceline.analysis.scaling import RankWork
from paceline.core.units import ms
from paceline.report.words import counted, listed, phase_name
from paceline.rules.hypothesis import Hypothesis
from paceline.study.arm import Arm

_MOST_NAMED = 8
_WORK = {
    RankWork.SPLIT: "The work is split among the ranks.",
    RankWork.MULTIPLIED: (
        "The work is multiplied, not split: each rank does as much as before, so the job ends no sooner."
    ),
}


def on_rank(hypothesis: Hypothesis) -> str:
    """Its evidence, with the rank that it is about."""
    return hypothesis.summary if hypothesis.rank is None else f"Rank {hypothesis.rank}: {hypothesis.summary}"


def stragglers(job: Job | None) -> list[str]:
    if job is None or (worst := job.straggler) is None:
        return []
    text = (
        f"Rank {worst.rank}{f' (on {worst.node})' * (len(job.nodes) > 1)} straggles: the others wait "
        f"{ms(worst.late_ms)} for it in a step of {ms(job.compared.step_ms)}, "
        f"mostly for its {phase_name(worst.phase)} phase."
    )
    others = [str(one.rank) for one in job.ranks if one.straggles and one.rank != worst.rank]
    named = [*others[:_MOST_NAMED], *[f"{len(others) - _MOST_NAMED:,} more"] * (len(others) > _MOST_NAMED)]
    return [text + (f" Also late: {listed(named)}." if others else "")]


def summary(job: Job | None) -> list[str]:
    if job is None or (communication := job.compared.communication_share) is None:
        return []
    size = f"{len(job.ranks):,} ranks on {counted(max(1, len(job.nodes)), 'node')}"
    return [
        f"{size}: communication {communication:.0%} of the time, waiting for the last {job.compared.waiting_share:.0%}."
    ]


def notes(evidence: Evidence) -> list[str]:
    process = evidence.recording.process
    found = len(evidence.recording.ranks) or 1
    missing = [f"Only {found:,} of its {process.ranks:,} ranks were recorded."] if (process.ranks or 1) > found else []
    if (job := evidence.job) is None:
        return missing
    even = ", and none straggles" * (job.straggler is None and not evidence.slow_node)
    said = [*missing, f"{found:,} ranks were recorded{even}; this is rank {process.rank}, with the samples of all."]
    if job.straggler and evidence.follows_rank:
        said.append(f"On another node rank {job.latest.rank} is still the last, so its node is not at fault.")
    elif job.straggler and job.late_node and not evidence.slow_node:
        why = (
            "With the ranks moved, the waiting followed neither."
            if evidence.swapped
            else "`diagnose` moves the ranks to find out, if its --budget has room for two more runs."
        )
        said.append(f"Whether the rank is at fault, or its node {job.late_node}, is open. {why}")
    return said


def scaling(arms: Sequence[Arm]) -> list[str]:
    lines = []
    for arm, one in ((arm, arm.scaling) for arm in arms if arm.scaling and arm is not arms[0]):
        efficiency = one.efficiency
        parts = (
            ("communication", one.communication_share),
            ("waiting for the last rank", one.waiting_share),
            ("each rank's own work being slower", one.slower_share),
        )
        lost = [f"{share:.0%} to {name}" for name, share in parts if share is not None and share >= 0.005]
        text = (
            f"{arm.name} has an efficiency of {efficiency.value:.0%} (95%: {efficiency.low:.0%}-{efficiency.high:.0%})"
        )
        text += f", and loses {listed(lost)}." if lost else "."
        lines.append(f"{text} {_WORK.get(one.work) if one.work else 'Whether the work is split was not seen.'}")
    return lines
