"""Hold convolutions' weights and images with the channels innermost, as tensor cores and oneDNN want them."""

import weakref
from typing import Any

from paceline.core.change import Change, Value
from paceline.probe.operators import around_models, map_tensors, wrap_method
from paceline.rules.gpu_switch import GpuSwitch


class ChannelsLast(GpuSwitch):
    name = "channels_last"
    code = "model.to(memory_format=torch.{0})"
    changes_arithmetic = True
    no_effect = "it needs an nn.Module with 2D convolutions"

    @classmethod
    def as_code(cls, value: Value, effect: Change) -> str:
        return super().as_code("channels_last" if value else "contiguous_format", effect)

    def apply(self, value: Any) -> None:
        torch = self.torch
        layout = torch.channels_last if value else torch.contiguous_format
        convolves: weakref.WeakKeyDictionary[Any, bool] = torch.utils.weak.WeakIdKeyDictionary()

        def laid_out(tensor: Any) -> Any:
            return tensor.to(memory_format=layout) if tensor.dim() == 4 and not tensor.is_sparse else tensor

        def convert(call: Any, module: Any, args: Any, kwargs: Any) -> Any:
            if module not in convolves:
                layers = [
                    one for one in module.modules() if isinstance(one, (torch.nn.Conv2d, torch.nn.ConvTranspose2d))
                ]
                convolves[module] = bool(layers)
                for weight in (one for layer in layers for one in layer.parameters()):
                    if not torch.nn.parameter.is_lazy(weight):
                        weight.data = laid_out(weight.data)
            # A convolution's output takes the layout of its weight or its input, whichever has channels last.
            return call(module, *(map_tensors(laid_out, args) if convolves[module] and not value else args), **kwargs)

        def viewing(original: Any) -> Any:
            def view(tensor: Any, *args: Any, **kwargs: Any) -> Any:
                try:
                    return original(tensor, *args, **kwargs)
                except RuntimeError:  # x.view(len(x), -1) needs the usual layout
                    return original(tensor.contiguous(), *args, **kwargs)

            return view

        around_models(convert)
        if value:
            wrap_method("view", viewing)

    def in_effect(self) -> bool | None:
        # One that is 1x1, or has one channel, is in both layouts at once.
        images = [one for one in self.probe.weights() if one.dim() == 4 and not one.is_sparse]
        if not images:
            return None
        return any(one.stride(1) == 1 and one.stride(3) > 1 for one in images) or bool(
            self.probe.spec.change.get("channels_last") and all(one.stride(1) == 1 for one in images)
        )
