"""The ranks of a job are given unequal work in a step, so all wait for the one with the most."""

import numpy as np

from paceline.analysis.evidence import Evidence
from paceline.analysis.kinds import Kind
from paceline.core.values import Location
from paceline.probe.stream import OTHER
from paceline.rules.cause import Hypothesis, JobCause

_FIX = (
    "Give each rank the same amount in a step: one batch size for all, and inputs of like length, "
    "by grouping the samples by length before they are dealt out to the ranks."
)


def _where_batches_are_made(evidence: Evidence) -> Location | None:
    if evidence.loader is not None:
        return evidence.owners.named(evidence.loader.site)
    # An inspected step knows which statement, before the forward pass, made the model's input.
    made = [one for one in evidence.owners.work if one.where and not one.nodes and not one.layer and one.phase == OTHER]
    inputs = [row.where for row in evidence.account.rows if row.kind == Kind.INPUT and row.where]
    sized = [one.where for one in sorted(made, key=lambda one: -one.elements) if one.where in inputs]
    return next(iter([*sized, *inputs]), None)


class UnevenBatches(JobCause):
    title = "uneven batches"
    within = ("costly_line", "straggler")

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        if (job := evidence.job) is None or not job.is_uneven:
            return []
        work, share = job.compared.work, job.compared.waiting_share
        whole = work[:, ~np.isnan(work).any(axis=0)]
        if not whole.size:
            return []
        summary = (
            f"In the mean step the largest batch has {whole.max(axis=0).mean():,.0f} numbers and the smallest "
            f"{whole.min(axis=0).mean():,.0f}. The others wait for the rank with the largest, {share:.0%} of the time."
        )
        where, rank = _where_batches_are_made(evidence), job.straggler.rank if job.straggler else None
        return [Hypothesis(summary, _FIX, where, share=share, rank=rank)]
