"""Have cuDNN time its algorithms for each new shape of a convolution, and keep the fastest."""

from typing import Any

from paceline.rules.gpu_switch import GpuSwitch


class CudnnBenchmark(GpuSwitch):
    name = "cudnn_benchmark"
    code = "torch.backends.cudnn.benchmark = {0}"
    changes_arithmetic = True
    no_effect = "it needs convolutions on a GPU"

    def apply(self, value: Any) -> None:
        self.hold(lambda: setattr(self.torch.backends.cudnn, "benchmark", value))

    def in_effect(self) -> bool | None:
        convolves = self.probe.gpu is not None and any(one.dim() > 2 for one in self.probe.weights())
        return bool(self.torch.backends.cudnn.benchmark) if convolves else None
