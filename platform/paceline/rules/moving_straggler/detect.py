"""The ranks of a job pause at different moments, so each pause holds all of them up."""

from paceline.analysis.evidence import Evidence
from paceline.analysis.job import Job
from paceline.core.policy import POLICY
from paceline.core.units import ms
from paceline.rules.cause import Hypothesis, Intervention, JobCause
from paceline.rules.garbage_collection.detect import GarbageCollection

_UNEXPLAINED_SHARE = 0.4  # ranks on shared cores take turns at being late by less


def _collections(evidence: Evidence, job: Job) -> Hypothesis | None:
    found = next(iter(GarbageCollection().suspect(evidence)), None)
    explains = found and (found.share or 0) * job.compared.step_ms >= job.latest.late_ms / 2
    return found if explains else None


class MovingStraggler(JobCause):
    title = "a straggler that moves"
    within = ("garbage_collection", "blocking_call", "side_work", "costly_line")

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        if (job := evidence.job) is None or job.latest.straggles or job.is_uneven:
            return []
        if (share := job.compared.waiting_share) < POLICY.straggler_share:
            return []
        summary = f"The ranks take turns at being late, which costs {share:.0%} of the time."
        line = job.extras[0].row.where if job.extras else None
        if (collections := _collections(evidence, job)) is not None:
            summary += f" They collect garbage at different moments. On one of them: {collections.summary}"
            fix = "Quiet the collector; or gc.disable(), and have every rank call gc.collect() at the same step."
            intervention = Intervention(
                {"quiet_gc": True}, "With the collector quiet", collections.interventions[0].fix
            )
            return [Hypothesis(summary, fix, collections.where or line, (intervention,), share=share)]
        if job.extras:
            summary += (
                f" This statement takes {ms(job.extras[0].ms)} in a step in which its rank is late, "
                f"and {ms(job.extras[0].usual_ms)} in the others."
            )
            fix = "Have all ranks do this in the same step, so that they pause together; or do it in the background."
            return [Hypothesis(summary, fix, line, share=share, lines=frozenset([line] if line else ()))]
        fix = "No statement stands out. See whether the ranks have cores of their own."
        return [Hypothesis(summary, fix, share=share)] if share >= _UNEXPLAINED_SHARE else []
