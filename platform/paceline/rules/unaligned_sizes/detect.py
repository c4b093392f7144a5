"""Detect products whose sizes miss the tensor cores' multiples."""

from collections.abc import Iterable

from paceline.analysis.evidence import Evidence
from paceline.analysis.trace.evidence import TraceEvidence
from paceline.core.policy import POLICY
from paceline.core.units import ms
from paceline.rules.cause import TraceCause
from paceline.rules.hypothesis import Hypothesis, Intervention
from paceline.rules.wording import largest_operator


class UnalignedSizes(TraceCause):
    """Goes by the names of NVIDIA's kernels for an alignment of 1 or 2."""

    title = "unaligned sizes"

    def in_trace(self, trace: TraceEvidence) -> list[Hypothesis]:
        cost = trace.cost(trace.kernels(r"tensorop.*_align[12](?!\d)"))
        if cost.share < POLICY.idle_share:
            return []
        summary = f"Products whose sizes are not multiples of four take {ms(cost.ms)} a step, {cost.share:.0%}."
        fix = "Round the vocabulary and the layers' widths up to multiples of 8, or better 64."
        return [Hypothesis(summary + largest_operator(cost), fix, cost.where)]

    def interventions(self, hypothesis: Hypothesis, evidence: Evidence) -> Iterable[Intervention]:
        # The padding costs copies that real sizes would not, and reaches only linear layers.
        return [Intervention({"aligned_products": True}, "With the products padded", decisive=False)]
