"""Update all the weights in one fused kernel."""

import inspect
from typing import Any

from paceline.core.patching import wrap
from paceline.probe.instruments.weights import Trained
from paceline.rules.gpu_switch import GpuSwitch
from paceline.rules.setting import TuningFacts

FUSABLE = ("Adam", "AdamW", "SGD", "Adagrad")


class Fused(GpuSwitch):
    """Passes `fused` to each of torch's optimizers that takes it."""

    name = "fused"
    code = "torch.optim.AdamW(..., fused={0})"
    changes_arithmetic = True
    no_effect = "it needs torch's Adam, AdamW, SGD or Adagrad"

    @classmethod
    def why_no_effect(cls, facts: TuningFacts) -> str | None:
        return None if any(trained.optimizer in FUSABLE for trained in facts.events(Trained)) else cls.no_effect

    def apply(self, value: Any) -> None:
        # fused=False would also give up torch's default on a GPU, foreach.
        chosen = {"fused": True, "foreach": None} if value else {"fused": None}

        def fusing(original: Any) -> Any:
            def init(*args: Any, **kwargs: Any) -> None:
                if not kwargs.get("differentiable"):
                    kwargs |= chosen
                original(*args, **kwargs)

            return init

        for name in FUSABLE:
            kind = getattr(self.torch.optim, name)
            if "fused" in inspect.signature(kind.__init__).parameters:
                wrap(kind, "__init__")(fusing)

    def in_effect(self) -> bool | None:
        groups = getattr(self.probe.optimizer(), "param_groups", ())
        return True if any(group.get("fused") for group in groups) else None
