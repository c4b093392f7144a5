"""Let float32 matrix products run on tensor cores, which keep ten bits of each factor."""

from typing import Any

from paceline.core.change import Change, Value
from paceline.rules.gpu_switch import GpuSwitch

FIRST_GENERATION = 8  # Ampere's compute capability


def matmul_precision(value: object) -> str:
    return "high" if value else "highest"


class Tf32(GpuSwitch):
    """Sets the precision of float32 matrix products."""

    name = "tf32"
    code = 'torch.set_float32_matmul_precision("{0}")'
    aliases = ("allow_tf32",)
    changes_arithmetic = True
    no_effect = "it needs an NVIDIA GPU of the Ampere generation or later"

    @classmethod
    def as_code(cls, value: Value, effect: Change) -> str:
        return super().as_code(matmul_precision(value), effect)

    def apply(self, value: Any) -> None:
        self.hold(lambda: self.torch.set_float32_matmul_precision(matmul_precision(value)))

    def in_effect(self) -> bool | None:
        torch, gpu = self.torch, self.probe.gpu
        if gpu is None or torch.version.hip or torch.cuda.get_device_properties(gpu).major < FIRST_GENERATION:
            return None
        # Once a script has used the newer of the two interfaces, the older refuses to answer.
        newer = getattr(torch.backends.cuda.matmul, "fp32_precision", None)
        return bool(torch.backends.cuda.matmul.allow_tf32 if newer is None else newer == "tf32")
