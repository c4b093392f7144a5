"""The number of worker processes of the training's DataLoader."""

from typing import Any

from paceline.rules.loader_settings import DATA_IS_ON_GPU, on_training_loader
from paceline.rules.setting import Setting, TuningFacts, whole_number

_DEFAULT_PREFETCH_FACTOR = 2  # torch's; a loader made with no workers has None
_AFFECTED = ("num_workers", "timeout", "prefetch_factor", "persistent_workers")


class Workers(Setting):
    """Sets `num_workers`, and the options that depend on it."""

    name = "workers"
    code = "DataLoader(..., num_workers={0})"
    aliases = ("num_workers",)
    no_effect = "it needs a training DataLoader whose dataset can be split"

    @classmethod
    def parse(cls, text: str) -> int:
        return whole_number(text, 0, 1024)

    @classmethod
    def choices(cls, facts: TuningFacts) -> list[int]:
        return [count for count in (0, 1, 2, 4, 8, 16) if count <= facts.cpus]

    @classmethod
    def why_no_effect(cls, facts: TuningFacts) -> str | None:
        return DATA_IS_ON_GPU if facts.loads_on_gpu else super().why_no_effect(facts)

    def apply(self, value: int) -> None:
        def set_workers(loader: Any) -> Any:
            own = {name: getattr(loader, name) for name in _AFFECTED}
            # Extra workers would each replay an iterable dataset in full, unless it was written for them.
            splits = not isinstance(loader.dataset, self.torch.utils.data.IterableDataset) or loader.num_workers > 1
            if value == 0:
                vars(loader).update(num_workers=0, timeout=0, prefetch_factor=None, persistent_workers=False)
            elif splits or value == 1:
                vars(loader).update(
                    num_workers=value, prefetch_factor=loader.prefetch_factor or _DEFAULT_PREFETCH_FACTOR
                )
            return lambda: vars(loader).update(own)

        on_training_loader(self, set_workers)

    def in_effect(self) -> int | None:
        return self.probe.training_loader.workers
