"""Detect ranks that are given unequal work in a step."""

import numpy as np

from paceline.analysis.evidence import Evidence
from paceline.analysis.kinds import Kind
from paceline.core.values import Location
from paceline.probe.stream import OTHER
from paceline.rules.cause import JobCause
from paceline.rules.hypothesis import Hypothesis

_FIX = (
    "Give each rank the same amount in a step: one batch size for all, and inputs of like length, "
    "by grouping the samples by length before they are dealt out to the ranks."
)


class UnevenBatches(JobCause):
    """Reports waiting that follows the size of the ranks' inputs."""

    title = "uneven batches"
    within = ("costly_line", "straggler")

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        job = evidence.job
        if job is None or not job.is_uneven:
            return []
        sizes, share = job.compared.work, job.compared.waiting_share  # by rank and step
        sizes = sizes[:, ~np.isnan(sizes).any(axis=0)]
        if not sizes.size:
            return []
        summary = (
            f"In the mean step the largest batch has {sizes.max(axis=0).mean():,.0f} numbers and the smallest "
            f"{sizes.min(axis=0).mean():,.0f}. The others wait for the rank with the largest, {share:.0%} of the time."
        )
        rank = job.straggler.rank if job.straggler else None
        return [Hypothesis(summary, _FIX, _where_batches_are_made(evidence), share=share, rank=rank)]


def _where_batches_are_made(evidence: Evidence) -> Location | None:
    if evidence.loader is not None:
        return evidence.owners.named(evidence.loader.site)
    inputs = [row.where for row in evidence.account.rows if row.kind == Kind.INPUT and row.where]
    # An inspected step knows which statement, before the forward pass, made the model's input.
    for call in sorted(evidence.owners.work, key=lambda call: -call.elements):
        if call.where in inputs and call.phase == OTHER and not call.nodes and not call.layer:
            return call.where
    return inputs[0] if inputs else None
