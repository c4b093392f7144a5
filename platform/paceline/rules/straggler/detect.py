"""One rank of a job does more than the others, and they wait for it."""

from dataclasses import replace

from paceline.analysis.evidence import Evidence
from paceline.analysis.hotspots import Hotspot
from paceline.core.units import ms, number
from paceline.rules.cause import Hypothesis, JobCause, on_statements, thinning

_FIX = "Share this work among the ranks, do it less often, or move it to a process of its own."


class Straggler(JobCause):
    title = "a straggling rank"
    within = ("costly_line",)
    general = True

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        if (job := evidence.job) is None or (late := job.straggler) is None:
            return []
        step_ms, found = job.compared.step_ms, []
        for extra in job.extras[:2]:
            share = min((extra.ms - extra.usual_ms) / step_ms, job.compared.waiting_share)
            summary = (
                f"This statement takes {ms(extra.ms)} a step, against {ms(extra.usual_ms)} on a punctual rank. "
                f"The others wait for it, {share:.0%} of the time."
            )
            interventions = () if extra.row.passes or extra.row.loading else thinning(evidence, extra.row)
            found.append(replace(on_statements(Hotspot((extra.row,)), summary, _FIX, *interventions), share=share))
        if not (job.extras or job.is_uneven):
            summary = (
                f"The others wait {ms(late.late_ms)} a step for it. Its work takes {number(job.slowdown)}x as long as "
                "theirs, and no statement stands out."
            )
            fix = "See whether its GPU or its cores are slower, throttled or shared with another program."
            found.append(Hypothesis(summary, fix, share=job.compared.waiting_share))
        return [replace(one, rank=late.rank, constant=not evidence.worsens) for one in found]
