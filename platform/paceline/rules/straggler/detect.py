"""Detect one rank that does more than the others, which wait for it."""

from dataclasses import replace

from paceline.analysis.evidence import Evidence
from paceline.analysis.hotspots import Hotspot
from paceline.core.units import ms, number
from paceline.rules.cause import JobCause
from paceline.rules.hypothesis import Hypothesis
from paceline.rules.statements import blame_hotspot, run_less_often

_MAX_STATEMENTS = 2
_FIX = "Share this work among the ranks, do it less often, or move it to a process of its own."


class Straggler(JobCause):
    """Reports the statements that take longer on the late rank, or the rank itself if none does."""

    title = "a straggling rank"
    within = ("costly_line",)
    general = True

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        job = evidence.job
        if job is None or job.straggler is None:
            return []
        hypotheses = []
        for extra in job.extras[:_MAX_STATEMENTS]:
            share = min((extra.ms - extra.usual_ms) / job.compared.step_ms, job.compared.waiting_share)
            summary = (
                f"This statement takes {ms(extra.ms)} a step, against {ms(extra.usual_ms)} on a punctual rank. "
                f"The others wait for it, {share:.0%} of the time."
            )
            interventions = () if extra.row.passes or extra.row.loading else run_less_often(evidence, extra.row)
            hypothesis = blame_hotspot(Hotspot((extra.row,)), summary, _FIX, *interventions)
            hypotheses.append(replace(hypothesis, share=share))
        if not job.extras and not job.is_uneven:
            summary = (
                f"The others wait {ms(job.straggler.late_ms)} a step for it. "
                f"Its work takes {number(job.slowdown)}x as long as theirs, and no statement stands out."
            )
            fix = "See whether its GPU or its cores are slower, throttled or shared with another program."
            hypotheses.append(Hypothesis(summary, fix, share=job.compared.waiting_share))
        return [
            replace(hypothesis, rank=job.straggler.rank, constant=not evidence.worsens) for hypothesis in hypotheses
        ]
