"""Update all the weights in one fused kernel."""

import inspect
from typing import Any

from paceline.core.patching import wrap
from paceline.probe.instruments.weights import Trained
from paceline.rules.gpu_switch import GpuSwitch
from paceline.rules.setting import ScriptFacts

FUSABLE = ("Adam", "AdamW", "SGD", "Adagrad")


class Fused(GpuSwitch):
    name = "fused"
    code = "torch.optim.AdamW(..., fused={0})"
    changes_arithmetic = True
    no_effect = "it needs torch's Adam, AdamW, SGD or Adagrad"

    @classmethod
    def why_idle(cls, look: ScriptFacts) -> str | None:
        return None if any(one.optimizer in FUSABLE for one in look.events(Trained)) else cls.no_effect

    def apply(self, value: Any) -> None:
        # fused=False would also give up torch's default on a GPU, foreach.
        chosen = {"fused": True, "foreach": None} if value else {"fused": None}

        def fusing(original: Any) -> Any:
            def init(*args: Any, **kwargs: Any) -> None:
                original(*args, **kwargs | ({} if kwargs.get("differentiable") else chosen))

            return init

        for kind in (getattr(self.torch.optim, name) for name in FUSABLE):
            if "fused" in inspect.signature(kind.__init__).parameters:
                wrap(kind, "__init__")(fusing)

    def in_effect(self) -> bool | None:
        return any(group.get("fused") for group in getattr(self.probe.tracker.optimizer(), "param_groups", ())) or None
