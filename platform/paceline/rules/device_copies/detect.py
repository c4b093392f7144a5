"""Detect a GPU that spends its time copying within its own memory."""

from paceline.analysis.trace.evidence import TraceEvidence
from paceline.core.policy import POLICY
from paceline.core.units import ms, number
from paceline.rules.cause import TraceCause
from paceline.rules.hypothesis import Hypothesis
from paceline.rules.wording import largest_operator


class DeviceCopies(TraceCause):
    """Looks for device-to-device copies with no compute beside them."""

    title = "copies within the GPU"

    def in_trace(self, trace: TraceEvidence) -> list[Hypothesis]:
        copies = trace.kernels("^Memcpy DtoD")
        cost = trace.cost(copies)
        if cost.share < POLICY.idle_share:
            return []
        summary = (
            f"{number(len(copies) / trace.step_count)} copies a step within the GPU's memory take {ms(cost.ms)} "
            f"with no compute beside them, {cost.share:.0%}.{largest_operator(cost)}"
        )
        fix = "Drop each clone() that a view could replace, and write results straight into their buffers."
        return [Hypothesis(summary, fix, cost.where, share=cost.share)]
