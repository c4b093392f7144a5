"""Cut each batch to its longest sequence, where the model is called with an `attention_mask`."""

from typing import Any

from paceline.probe.operators import around_models
from paceline.rules.setting import Setting

_MASK_DIMENSIONS = 2  # batch and position


class TrimPadding(Setting):
    """Trims each argument that has the mask's shape."""

    name = "trim_padding"
    code = "DataCollatorWithPadding(tokenizer)  # and tokenize with no padding"
    changes_arithmetic = only_measures = True

    def apply(self, value: Any) -> None:
        def trim(call: Any, module: Any, args: Any, kwargs: Any) -> Any:
            mask = kwargs.get("attention_mask")
            if isinstance(mask, self.torch.Tensor) and mask.dim() == _MASK_DIMENSIONS and mask.any():
                used = mask.any(dim=0).nonzero()
                kept = slice(int(used[0]), int(used[-1]) + 1)

                def cut(argument: Any) -> Any:
                    has_positions = tuple(getattr(argument, "shape", ()))[:_MASK_DIMENSIONS] == mask.shape
                    return argument[:, kept].contiguous() if has_positions else argument

                args = tuple(map(cut, args))
                kwargs = {name: cut(argument) for name, argument in kwargs.items()}
            return call(module, *args, **kwargs)

        around_models(trim)
