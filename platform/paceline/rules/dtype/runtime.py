"""The number type: autocast around the model, with loss scaling for float16."""

import inspect
from typing import Any

from paceline.core.change import Change, Value
from paceline.probe import hook_points
from paceline.probe.operators import around_models, map_tensors, rewrite_requests, wrap_method, wrap_operator
from paceline.rules.dtype.loss_scaling import LossScaling
from paceline.rules.setting import Setting, TuningFacts

_DTYPES = {
    **dict.fromkeys(("float32", "fp32", "f32", "float", "32"), "float32"),
    **dict.fromkeys(("bfloat16", "bf16"), "bfloat16"),
    **dict.fromkeys(("float16", "fp16", "f16", "half", "16"), "float16"),
}


class Dtype(Setting):
    """Runs each top-level module under autocast. float32 undoes the script's own autocast and casts."""

    name = "dtype"
    code = "model.float(), with no torch.autocast"
    changes_arithmetic = True
    no_effect = "it needs an nn.Module with float32 weights"

    @classmethod
    def parse(cls, text: str) -> str:
        name = _DTYPES.get(text.removeprefix("torch."))
        if name is None:
            raise ValueError("float32, bfloat16 or float16")
        return name

    @classmethod
    def choices(cls, facts: TuningFacts) -> list[str]:
        return ["float32", "bfloat16", "float16"]

    @classmethod
    def why_no_effect(cls, facts: TuningFacts) -> str | None:
        return cls.no_effect if facts.effect.get("dtype", "float32") == "float32" and not facts.has_module else None

    @classmethod
    def lacking(cls, value: Value, facts: TuningFacts) -> str | None:
        if value == "float32" or facts.effect.get("device", "cpu") != "cpu":
            return None
        native_types = ["bfloat16"] if facts.cpu_types is None else facts.cpu_types
        return None if value in native_types else "this CPU has no instructions for {}"

    @classmethod
    def as_code(cls, value: Value, effect: Change) -> str:
        if value == "float32":
            return cls.code
        device = str(effect.get("device", "cpu")).partition(":")[0]
        autocast = f'with torch.autocast("{device}", dtype=torch.{value}): output = model(batch)'
        return f"{autocast}  # with a GradScaler" if value == "float16" else autocast

    def in_effect(self) -> str | None:
        weights = self.probe.weights()
        if not weights:
            return None
        dtype = weights[0].dtype
        if self.probe.autocast is not None and dtype != self.torch.float64:  # autocast leaves float64 alone
            dtype = self.probe.autocast
        return str(dtype).removeprefix("torch.")

    def apply_under_hooks(self, name: str) -> None:
        torch, dtype = self.torch, getattr(self.torch, name)

        @hook_points.AUTOCAST_INIT.around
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

        if name == "float32":
            _keep_to_float32(torch)
        else:
            around_models(autocast)


def _keep_to_float32(torch: Any) -> None:
    """Turn each request for another floating type into one for float32."""
    other_types = (torch.float16, torch.bfloat16, torch.float64)

    def change(value: Any) -> Any:
        return torch.float32 if any(value is dtype for dtype in other_types) else value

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
    hook_points.SET_DEFAULT_DTYPE.around(lambda original: lambda dtype: original(change(dtype)))
