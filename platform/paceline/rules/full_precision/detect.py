"""Detect float32 products and convolutions that leave the tensor cores unused."""

from collections.abc import Iterable

from paceline.analysis.evidence import Evidence
from paceline.analysis.trace.evidence import TraceEvidence
from paceline.core.policy import POLICY
from paceline.core.units import ms
from paceline.rules.cause import TraceCause
from paceline.rules.hypothesis import Hypothesis, Intervention
from paceline.rules.tf32 import runtime as tf32
from paceline.rules.wording import largest_operator

_FIRST_TENSOR_CORE_GENERATION = 7  # GTX cards of that generation have none
_FLOAT32_KERNELS = r"sgemm|scudnn|_engine<float|f32f32_f32f32_f32.*ffma"
_FLOAT16_FIX = "Train under torch.autocast with float16 and a GradScaler."
_CAVEAT = " It rounds differently."


class FullPrecision(TraceCause):
    """Goes by the names of NVIDIA's kernels."""

    title = "float32 beside idle tensor cores"

    def in_trace(self, trace: TraceEvidence) -> list[Hypothesis]:
        if not trace.device:
            return []
        generation = trace.device.generation or 0
        if generation < _FIRST_TENSOR_CORE_GENERATION or "GTX" in str(trace.device):
            return []
        cost = trace.cost(trace.kernels(_FLOAT32_KERNELS))
        if cost.share < POLICY.idle_share:
            return []
        summary = f"Float32 products and convolutions take {ms(cost.ms)} a step, {cost.share:.0%}, on no tensor core."
        fix = _FLOAT16_FIX
        if generation >= tf32.FIRST_GENERATION:
            fix = "Call torch.set_float32_matmul_precision('high'), or train under torch.autocast with bfloat16."
        return [Hypothesis(summary + largest_operator(cost), fix + _CAVEAT, cost.where)]

    def interventions(self, hypothesis: Hypothesis, evidence: Evidence) -> Iterable[Intervention]:
        has_tf32 = evidence.recording.effect.get("tf32") is not None
        if not has_tf32:
            return [Intervention({"dtype": "float16"}, "In float16", _FLOAT16_FIX + _CAVEAT)]
        tf32_fix = "Call torch.set_float32_matmul_precision('high')."
        bfloat16_fix = "Train under torch.autocast with bfloat16."
        return [
            Intervention({"tf32": True}, "With TF32", tf32_fix + _CAVEAT, decisive=False),
            Intervention({"dtype": "bfloat16"}, "In bfloat16", bfloat16_fix + _CAVEAT),
        ]
