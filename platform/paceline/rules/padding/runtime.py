"""Cut each batch to its longest sequence, where the model is called with an `attention_mask`."""

from typing import Any

from paceline.probe.operators import around_models
from paceline.rules.setting import Setting

_SHORTER = "batches are only as long as their longest sequence"


class TrimPadding(Setting):
    name = "trim_padding"
    code = "DataCollatorWithPadding(tokenizer)  # and tokenize with no padding"
    changes_arithmetic = only_measures = True

    def apply(self, value: Any) -> None:
        def trim(call: Any, module: Any, args: Any, kwargs: Any) -> Any:
            mask = kwargs.get("attention_mask")
            if isinstance(mask, self.torch.Tensor) and mask.dim() == 2 and mask.any():
                used = mask.any(dim=0).nonzero()
                kept = slice(int(used[0]), int(used[-1]) + 1)

                def cut(one: Any) -> Any:
                    return one[:, kept].contiguous() if tuple(getattr(one, "shape", ()))[:2] == mask.shape else one

                args, kwargs = tuple(map(cut, args)), {name: cut(one) for name, one in kwargs.items()}
            return call(module, *args, **kwargs)

        around_models(trim)
