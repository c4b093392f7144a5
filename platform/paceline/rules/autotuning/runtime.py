"""Have cuDNN time its algorithms for each new shape of a convolution, and keep the fastest."""

from typing import Any

from paceline.rules.gpu_switch import GpuSwitch

_MATRIX_DIMENSIONS = 2  # a weight with more is a convolution's


class CudnnBenchmark(GpuSwitch):
    """Sets `torch.backends.cudnn.benchmark`."""

    name = "cudnn_benchmark"
    code = "torch.backends.cudnn.benchmark = {0}"
    changes_arithmetic = True
    no_effect = "it needs convolutions on a GPU"

    def apply(self, value: Any) -> None:
        self.hold(lambda: setattr(self.torch.backends.cudnn, "benchmark", value))

    def in_effect(self) -> bool | None:
        if self.probe.gpu is None or not any(weight.dim() > _MATRIX_DIMENSIONS for weight in self.probe.weights()):
            return None
        return bool(self.torch.backends.cudnn.benchmark)
