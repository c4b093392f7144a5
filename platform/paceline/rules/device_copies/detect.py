"""The GPU spends its time copying within its own memory."""

from paceline.analysis.trace.evidence import TraceEvidence
from paceline.core.policy import POLICY
from paceline.core.units import ms, number
from paceline.rules.cause import Hypothesis, TraceCause, at_operator


class DeviceCopies(TraceCause):
    title = "copies within the GPU"

    def in_trace(self, trace: TraceEvidence) -> list[Hypothesis]:
        if (cost := trace.cost(copies := trace.kernels("^Memcpy DtoD"))).share < POLICY.idle_share:
            return []
        summary = (
            f"{number(len(copies) / trace.step_count)} copies a step within the GPU's memory take {ms(cost.ms)} "
            f"with no compute beside them, {cost.share:.0%}.{at_operator(cost)}"
        )
        fix = "Drop each clone() that a view could replace, and write results straight into their buffers."
        return [Hypothesis(summary, fix, cost.where, share=cost.share)]
