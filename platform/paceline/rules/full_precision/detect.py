"""Products and convolutions in float32 leave the tensor cores unused."""

from collections.abc import Iterable

from paceline.analysis.evidence import Evidence
from paceline.analysis.trace.evidence import TraceEvidence
from paceline.core.policy import POLICY
from paceline.core.units import ms
from paceline.rules.cause import Hypothesis, Intervention, TraceCause, at_operator
from paceline.rules.tf32 import runtime as tf32

_TENSOR_CORES = 7  # the generation that brought them; GTX cards have none
_PLAIN_FLOAT32 = r"sgemm|scudnn|_engine<float|f32f32_f32f32_f32.*ffma"


class FullPrecision(TraceCause):
    title = "float32 beside idle tensor cores"

    def in_trace(self, trace: TraceEvidence) -> list[Hypothesis]:
        generation = (trace.device and trace.device.generation) or 0
        cost = trace.cost(trace.kernels(_PLAIN_FLOAT32))
        if generation < _TENSOR_CORES or cost.share < POLICY.idle_share or "GTX" in str(trace.device):
            return []
        summary = f"Float32 products and convolutions take {ms(cost.ms)} a step, {cost.share:.0%}, on no tensor core."
        fix = "Train under torch.autocast with float16 and a GradScaler."
        if generation >= tf32.FIRST_GENERATION:
            fix = "Call torch.set_float32_matmul_precision('high'), or train under torch.autocast with bfloat16."
        return [Hypothesis(summary + at_operator(cost), f"{fix} It rounds differently.", cost.where)]

    def interventions(self, hypothesis: Hypothesis, evidence: Evidence) -> Iterable[Intervention]:
        if evidence.recording.effect.get("tf32") is None:
            fix = "Train under torch.autocast with float16 and a GradScaler. It rounds differently."
            return [Intervention({"dtype": "float16"}, "In float16", fix)]
        fixes = "Call torch.set_float32_matmul_precision('high').", "Train under torch.autocast with bfloat16."
        return [
            Intervention({"tf32": True}, "With TF32", f"{fixes[0]} It rounds differently.", decisive=False),
            Intervention({"dtype": "bfloat16"}, "In bfloat16", f"{fixes[1]} It rounds differently."),
        ]
