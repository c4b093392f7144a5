"""Hold convolutions' weights and images with the channels innermost, as tensor cores and oneDNN want them."""

from typing import Any

from paceline.core.change import Change, Value
from paceline.probe.operators import around_models, map_tensors, wrap_method
from paceline.rules.gpu_switch import GpuSwitch

_IMAGE_DIMENSIONS = 4


class ChannelsLast(GpuSwitch):
    """Converts each top-level module's convolutions at its first call."""

    name = "channels_last"
    code = "model.to(memory_format=torch.{0})"
    changes_arithmetic = True
    no_effect = "it needs an nn.Module with 2D convolutions"

    @classmethod
    def as_code(cls, value: Value, effect: Change) -> str:
        return super().as_code("channels_last" if value else "contiguous_format", effect)

    def apply(self, value: Any) -> None:
        self._layout = self.torch.channels_last if value else self.torch.contiguous_format
        convolves = self.torch.utils.weak.WeakIdKeyDictionary()  # by module

        def convert_and_call(call: Any, module: Any, args: Any, kwargs: Any) -> Any:
            if module not in convolves:
                convolves[module] = self._convert_weights(module)
            # A convolution's output takes the layout of its weight or its input, whichever has channels last.
            if convolves[module] and not value:
                args = map_tensors(self._laid_out, args)
            return call(module, *args, **kwargs)

        around_models(convert_and_call)
        if value:
            wrap_method("view", _viewing_any_layout)

    def _laid_out(self, tensor: Any) -> Any:
        return tensor.to(memory_format=self._layout) if _is_image(tensor) else tensor

    def _convert_weights(self, module: Any) -> bool:
        """Return whether the module has any 2D convolution."""
        nn = self.torch.nn
        layers = [layer for layer in module.modules() if isinstance(layer, (nn.Conv2d, nn.ConvTranspose2d))]
        for layer in layers:
            for weight in layer.parameters():
                if not nn.parameter.is_lazy(weight):
                    weight.data = self._laid_out(weight.data)
        return bool(layers)

    def in_effect(self) -> bool | None:
        kernels = [weight for weight in self.probe.weights() if _is_image(weight)]
        if not kernels:
            return None
        if any(kernel.stride(1) == 1 and kernel.stride(3) > 1 for kernel in kernels):
            return True
        # A kernel that is 1x1, or has one channel, is in both layouts at once.
        was_asked_for = bool(self.probe.spec.change.get("channels_last"))
        return was_asked_for and all(kernel.stride(1) == 1 for kernel in kernels)


def _is_image(tensor: Any) -> bool:
    return tensor.dim() == _IMAGE_DIMENSIONS and not tensor.is_sparse


def _viewing_any_layout(original: Any) -> Any:
    def view(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(tensor, *args, **kwargs)
        except RuntimeError:  # x.view(len(x), -1) needs the usual layout
            return original(tensor.contiguous(), *args, **kwargs)

    return view
