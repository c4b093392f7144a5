"""Detect ranks that pause at different moments, so that each pause holds all of them up."""

from paceline.analysis.evidence import Evidence
from paceline.analysis.job import Job
from paceline.core.policy import POLICY
from paceline.core.units import ms
from paceline.rules.cause import JobCause
from paceline.rules.garbage_collection.detect import GarbageCollection
from paceline.rules.hypothesis import Hypothesis

_MIN_UNEXPLAINED_SHARE = 0.4  # ranks on shared cores take turns at being late by less


class MovingStraggler(JobCause):
    """Reports waiting that no one rank causes, and blames the collector or a statement if it can."""

    title = "a straggler that moves"
    within = ("garbage_collection", "blocking_call", "side_work", "costly_line")

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        job = evidence.job
        if job is None or job.latest.straggles or job.is_uneven:
            return []
        share = job.compared.waiting_share
        if share < POLICY.straggler_share:
            return []
        summary = f"The ranks take turns at being late, which costs {share:.0%} of the time."
        where = job.extras[0].row.where if job.extras else None

        collections = _explaining_collections(evidence, job)
        if collections is not None:
            summary += f" They collect garbage at different moments. On one of them: {collections.summary}"
            fix = "Quiet the collector; or gc.disable(), and have every rank call gc.collect() at the same step."
            return [Hypothesis(summary, fix, collections.where or where, collections.interventions, share=share)]
        if job.extras:
            summary += (
                f" This statement takes {ms(job.extras[0].ms)} in a step in which its rank is late, "
                f"and {ms(job.extras[0].usual_ms)} in the others."
            )
            fix = "Have all ranks do this in the same step, so that they pause together; or do it in the background."
            lines = frozenset([where] if where else ())
            return [Hypothesis(summary, fix, where, share=share, lines=lines)]
        if share < _MIN_UNEXPLAINED_SHARE:
            return []
        fix = "No statement stands out. See whether the ranks have cores of their own."
        return [Hypothesis(summary, fix, share=share)]


def _explaining_collections(evidence: Evidence, job: Job) -> Hypothesis | None:
    """Return the hypothesis on garbage collection, if its pauses make up half of the lateness."""
    for hypothesis in GarbageCollection().suspect(evidence):
        if (hypothesis.share or 0) * job.compared.step_ms >= job.latest.late_ms / 2:
            return hypothesis
    return None
