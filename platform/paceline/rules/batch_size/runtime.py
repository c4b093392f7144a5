"""The batch size of the training's DataLoader."""

from typing import Any

from paceline.rules.loader_settings import on_training_loader
from paceline.rules.setting import Setting, TuningFacts, whole_number


class BatchSize(Setting):
    """Resizes the batch sampler of the training's loader."""

    name = "batch_size"
    code = "DataLoader(..., batch_size={0})"
    aliases = ("batchsize",)
    changes_arithmetic = True
    no_effect = "it needs a training DataLoader that makes the batches"

    @classmethod
    def parse(cls, text: str) -> int:
        return whole_number(text, 1, 10**9)

    @classmethod
    def choices(cls, facts: TuningFacts) -> list[int]:
        own = int(cls.own_value(facts) or 1)
        return sorted({max(1, own // 2), own, 2 * own, 4 * own})

    def apply(self, value: int) -> None:
        def resize(loader: Any, size: Any = value) -> Any:
            own = getattr(loader.batch_sampler, "batch_size", None)
            if isinstance(loader.batch_sampler, self.torch.utils.data.BatchSampler) and size is not None:
                loader.batch_sampler.batch_size = size
                if loader.batch_size is not None:
                    vars(loader)["batch_size"] = size  # DataLoader refuses a plain assignment
            return lambda: resize(loader, own)

        on_training_loader(self, resize)

    def in_effect(self) -> int | None:
        return self.probe.training_loader.batch_size
