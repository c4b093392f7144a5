"""Send the script's own requests, and its model, to the chosen device."""

import re
from collections.abc import Mapping
from typing import Any

from paceline.core.change import Value
from paceline.core.patching import wrap
from paceline.core.variables import NO_GPUS
from paceline.probe import hook_points
from paceline.probe.operators import around_models, map_tensors, rewrite_requests, wrap_method
from paceline.rules.setting import Setting, TuningFacts

_ACCELERATORS = ("cuda", "mps", "xpu")


class DeviceSetting(Setting):
    """Rewrites each request for an accelerator, and moves the model of a script that makes none."""

    name = "device"
    code = 'model.to("{0}"), and each batch too'
    changes_arithmetic = True
    no_effect = "it needs an nn.Module, or a script that names a device"

    @classmethod
    def parse(cls, text: str) -> str:
        name = re.sub("^gpu", "cuda", text)
        if not re.fullmatch(r"cpu|mps|cuda(:\d{1,3})?", name):
            raise ValueError("cpu, cuda, cuda:N or mps")
        return name

    @classmethod
    def environment(cls, value: Value, given: Mapping[str, str]) -> Mapping[str, str]:
        return NO_GPUS if value == "cpu" else {}

    @classmethod
    def own_value(cls, facts: TuningFacts) -> str:
        return str(facts.effect.get("device", "cpu")).partition(":")[0]

    @classmethod
    def lacking(cls, value: Value, facts: TuningFacts) -> str | None:
        return None if str(value).partition(":")[0] in ("cpu", *facts.backends) else "the cluster has no device for {}"

    def apply(self, name: str) -> None:
        torch, target = self.torch, self.torch.device(name)

        def redirect(value: Any) -> Any:
            # "cpu" stays: scripts ask for it to bring results home.
            named = isinstance(value, (str, torch.device)) and str(value).startswith(_ACCELERATORS)
            return target if named or type(value) is int else value

        def cuda(tensor: Any, device: Any = None, non_blocking: bool = False, **_: Any) -> Any:
            return tensor.to(target, non_blocking=non_blocking)

        rewrite_requests("device", redirect)
        wrap_method("cuda", lambda original: cuda)
        context = torch.utils._device.DeviceContext  # behind both set_default_device and `with torch.device(...)`
        wrap(context, "__init__")(lambda original: lambda self, device: original(self, redirect(device)))
        if target.type != "cpu":
            around_models(lambda call, module, args, kwargs: _call_on(target, call, module, args, kwargs))
            return
        hook_points.CUDA_SYNCHRONIZE.around(_doing_nothing)
        for function in ("set_device", "reset_peak_memory_stats"):
            wrap(torch.cuda, function)(_doing_nothing)

    def in_effect(self) -> str | None:
        return next((str(weight.device) for weight in self.probe.weights()), None)


def _doing_nothing(original: Any) -> Any:
    return lambda *args, **kwargs: None


def _call_on(target: Any, call: Any, module: Any, args: Any, kwargs: Any) -> Any:
    """For a script that never names a device: move the model, and carry each batch there and back."""
    weight = next(module.parameters(), None)
    if weight is None:
        return call(module, *args, **kwargs)
    if weight.device.type != target.type:
        module.to(target)
    homes = []

    def send(tensor: Any) -> Any:
        homes.append(tensor.device)
        return tensor.to(target)

    args, kwargs = map_tensors(send, (args, kwargs))
    output = call(module, *args, **kwargs)
    if homes and all(home.type == "cpu" for home in homes):
        return map_tensors(lambda tensor: tensor.cpu(), output)
    return output
