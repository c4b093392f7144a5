"""Have the training's DataLoader put its batches in page-locked memory, from which a GPU copies faster."""

from typing import Any

from paceline.probe.operators import wrap_method
from paceline.rules.gpu_switch import GpuSwitch
from paceline.rules.loader_settings import DATA_IS_ON_GPU, on_training_loader
from paceline.rules.setting import ScriptFacts


class PinMemory(GpuSwitch):
    name = "pin_memory"
    code = "DataLoader(..., pin_memory={0})"
    no_effect = "it needs a training DataLoader and a GPU"

    @classmethod
    def why_idle(cls, look: ScriptFacts) -> str | None:
        return DATA_IS_ON_GPU if look.loads_on_gpu else super().why_idle(look)

    def apply(self, value: Any) -> None:
        def pin(loader: Any) -> Any:
            own, loader.pin_memory = loader.pin_memory, value
            return lambda: setattr(loader, "pin_memory", own)

        on_training_loader(self, pin)
        # A dataset that lies on the GPU already would make the loader fail.
        wrap_method("pin_memory", lambda pin: lambda tensor, *a, **k: pin(tensor, *a, **k) if tensor.is_cpu else tensor)

    def in_effect(self) -> bool | None:
        return None if self.probe.gpu is None else self.probe.tracker.training_feed.pinned
