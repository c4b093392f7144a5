"""Detect that cuDNN transposes each tensor for its convolution, and back."""

from collections.abc import Iterable

from paceline.analysis.evidence import Evidence
from paceline.analysis.trace.evidence import TraceEvidence
from paceline.core.policy import POLICY
from paceline.core.units import ms
from paceline.rules.cause import TraceCause
from paceline.rules.hypothesis import Hypothesis, Intervention


class MemoryLayout(TraceCause):
    """Goes by the names of cuDNN's transposing kernels."""

    title = "transposing for convolutions"

    def in_trace(self, trace: TraceEvidence) -> list[Hypothesis]:
        cost = trace.cost(trace.kernels("nchwToNhwc|nhwcToNchw"))
        if cost.share < POLICY.kernel_share:
            return []
        summary = f"Transposing tensors for convolutions takes the GPU {ms(cost.ms)} a step, {cost.share:.0%}."
        fix = "Give the model and its input .to(memory_format=torch.channels_last)."
        return [Hypothesis(summary, fix, cost.where, share=cost.share)]

    def interventions(self, hypothesis: Hypothesis, evidence: Evidence) -> Iterable[Intervention]:
        if evidence.recording.effect.get("channels_last") is False:
            yield Intervention({"channels_last": True}, "With the channels last")
