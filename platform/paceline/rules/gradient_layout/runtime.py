"""Give embeddings sparse gradients where few of their rows are looked up, or dense ones everywhere."""

import inspect
from typing import Any

from paceline.core.change import Change, Value
from paceline.core.patching import wrap
from paceline.probe.instruments.weights import Trained
from paceline.rules.setting import Setting

FEW_ROWS = 0.1  # of a table; with more lookups than that, a dense gradient is as fast


class EmbeddingGradients(Setting):
    """Overrides the `sparse` argument of each lookup."""

    name = "embedding_gradients"
    code = "nn.Embedding(..., sparse=True)"
    changes_arithmetic = True
    needs = Trained, "no weights were seen"

    @classmethod
    def parse(cls, text: str) -> str:
        if text not in ("sparse", "dense"):
            raise ValueError("sparse or dense")
        return text

    @classmethod
    def as_code(cls, value: Value, effect: Change) -> str:
        return f"nn.Embedding(..., sparse={value == 'sparse'})"

    def apply(self, value: str) -> None:
        def choosing(original: Any) -> Any:
            position = list(inspect.signature(original).parameters)[2:].index("sparse")  # after input and weight

            def look_up(input: Any, weight: Any, *args: Any, **kwargs: Any) -> Any:
                sparse = value == "sparse" and input.numel() < FEW_ROWS * len(weight)
                if len(args) > position:
                    return original(input, weight, *args[:position], sparse, *args[position + 1 :], **kwargs)
                return original(input, weight, *args, **kwargs | {"sparse": sparse})

            return look_up

        for name in ("embedding", "embedding_bag"):
            wrap(self.torch.nn.functional, name)(choosing)
