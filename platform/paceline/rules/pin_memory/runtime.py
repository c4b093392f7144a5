"""Have the training's DataLoader put its batches in page-locked memory, from which a GPU copies faster."""

from typing import Any

from paceline.probe.operators import wrap_method
from paceline.rules.gpu_switch import GpuSwitch
from paceline.rules.loader_settings import DATA_IS_ON_GPU, on_training_loader
from paceline.rules.setting import TuningFacts


class PinMemory(GpuSwitch):
    """Sets `pin_memory` on the training's loader."""

    name = "pin_memory"
    code = "DataLoader(..., pin_memory={0})"
    no_effect = "it needs a training DataLoader and a GPU"

    @classmethod
    def why_no_effect(cls, facts: TuningFacts) -> str | None:
        return DATA_IS_ON_GPU if facts.loads_on_gpu else super().why_no_effect(facts)

    def apply(self, value: Any) -> None:
        def pin(loader: Any) -> Any:
            own, loader.pin_memory = loader.pin_memory, value
            return lambda: setattr(loader, "pin_memory", own)

        def unless_on_gpu(original: Any) -> Any:
            def pin_memory(tensor: Any, *args: Any, **kwargs: Any) -> Any:
                return original(tensor, *args, **kwargs) if tensor.is_cpu else tensor

            return pin_memory

        on_training_loader(self, pin)
        wrap_method("pin_memory", unless_on_gpu)  # a dataset that lies there already would make the loader fail

    def in_effect(self) -> bool | None:
        return None if self.probe.gpu is None else self.probe.training_loader.pinned
