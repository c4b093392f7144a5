"""The number type: autocast around the model, with loss scaling for float16."""

import inspect
from typing import Any

from paceline.core.change import Change, Value
from paceline.core.patching import wrap
from paceline.probe.operators import around_models, map_tensors, rewrite_requests, wrap_method, wrap_operator
from paceline.rules.dtype.loss_scaling import LossScaling
from paceline.rules.setting import ScriptFacts, Setting

_DTYPES = {
    **dict.fromkeys(("float32", "fp32", "f32", "float", "32"), "float32"),
    **dict.fromkeys(("bfloat16", "bf16"), "bfloat16"),
    **dict.fromkeys(("float16", "fp16", "f16", "half", "16"), "float16"),
}


class Dtype(Setting):
    name = "dtype"
    code = "model.float(), with no torch.autocast"
    changes_arithmetic = True
    no_effect = "it needs an nn.Module with float32 weights"

    @classmethod
    def parse(cls, text: str) -> str:
        if (name := _DTYPES.get(text.removeprefix("torch."))) is None:
            raise ValueError("float32, bfloat16 or float16")
        return name

    @classmethod
    def choices(cls, look: ScriptFacts) -> list[str]:
        return ["float32", "bfloat16", "float16"]

    @classmethod
    def why_idle(cls, look: ScriptFacts) -> str | None:
        return cls.no_effect if look.effect.get("dtype", "float32") == "float32" and not look.has_module else None

    @classmethod
    def lacking(cls, value: Value, look: ScriptFacts) -> str | None:
        native = value in ("float32", *(["bfloat16"] if look.cpu_types is None else look.cpu_types))
        return None if native or look.effect.get("device", "cpu") != "cpu" else "this CPU has no instructions for {}"

    @classmethod
    def as_code(cls, value: Value, effect: Change) -> str:
        device = str(effect.get("device", "cpu")).partition(":")[0]
        autocast = f'with torch.autocast("{device}", dtype=torch.{value}): output = model(batch)'
        return cls.code if value == "float32" else autocast + "  # with a GradScaler" * (value == "float16")

    def in_effect(self) -> str | None:
        for weight in self.probe.weights():
            lowered = self.probe.autocast if weight.dtype != self.torch.float64 else None
            return str(lowered or weight.dtype).removeprefix("torch.")
        return None

    def apply_under_hooks(self, name: str) -> None:
        torch, dtype = self.torch, getattr(self.torch, name)

        @wrap(torch.autocast, "__init__")
        def _(original: Any) -> Any:
            signature = inspect.signature(original)

            def init(*args: Any, **kwargs: Any) -> None:
                given = signature.bind(*args, **kwargs).arguments
                if given.get("enabled", True):  # a region that the script keeps out of autocast needs its precision
                    given.update({"enabled": False} if name == "float32" else {"dtype": dtype})
                original(**given)

            return init

        if name == "float16":
            LossScaling(torch, self.probe).install()

    def apply(self, name: str) -> None:
        torch, dtype = self.torch, getattr(self.torch, name)

        def autocast(call: Any, module: Any, args: Any, kwargs: Any) -> Any:
            weight = next(module.parameters(), None)
            if weight is None or weight.dtype != torch.float32:
                return call(module, *args, **kwargs)  # a loss or a transform, or a model cast by hand
            with torch.autocast(weight.device.type, dtype=dtype):
                output = call(module, *args, **kwargs)
            # The script's loss and metrics expect what its weights would have given.
            return map_tensors(lambda tensor: tensor.float() if tensor.dtype == dtype else tensor, output)

        _keep_to_float32(torch) if name == "float32" else around_models(autocast)


def _keep_to_float32(torch: Any) -> None:
    def change(value: Any) -> Any:
        return (
            torch.float32 if any(value is other for other in (torch.float16, torch.bfloat16, torch.float64)) else value
        )

    def narrowed(original: Any) -> Any:
        def make(*args: Any, **kwargs: Any) -> Any:
            tensor = original(*args, **kwargs)
            return tensor.float() if tensor.dtype == torch.float64 else tensor

        return make

    rewrite_requests("dtype", change)
    # NumPy's default type is the usual way in for float64.
    for name in ("from_numpy", "tensor", "as_tensor"):
        wrap_operator(name, narrowed)
    for method in ("half", "bfloat16", "double"):
        wrap_method(method, lambda original: lambda self, **kwargs: self.float(**kwargs))
    wrap(torch, "set_default_dtype")(lambda original: lambda dtype: original(change(dtype)))
