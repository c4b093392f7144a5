"""Pad the sizes of each linear layer's product with zeros to multiples of eight, and cut the result back."""

from typing import Any

from paceline.core.patching import wrap
from paceline.probe.events import OnGpu
from paceline.rules.setting import Setting

_MULTIPLE = 8  # what tensor cores want of each size, in half precision
_MATRIX_DIMENSIONS = 2


class AlignedProducts(Setting):
    """Intercepts `torch.nn.functional.linear`."""

    name = "aligned_products"
    code = "round the layers' widths and the vocabulary up to multiples of 8"
    changes_arithmetic = only_measures = True
    needs = OnGpu, "it trained on no GPU"

    def apply(self, value: Any) -> None:
        functions = self.torch.nn.functional

        @wrap(functions, "linear")
        def _(original: Any) -> Any:
            def linear(input: Any, weight: Any, bias: Any = None) -> Any:
                if weight.dim() != _MATRIX_DIMENSIONS or not any(size % _MULTIPLE for size in weight.shape):
                    return original(input, weight, bias)
                rows, columns = (-size % _MULTIPLE for size in weight.shape)
                padded = (
                    functions.pad(input, (0, columns)) if columns else input,
                    functions.pad(weight, (0, columns, 0, rows)),
                    None if bias is None else functions.pad(bias, (0, rows)),
                )
                return original(*padded)[..., : len(weight)].contiguous()

            return linear
