"""Keep a DataLoader's workers from one epoch to the next."""

from typing import Any

from paceline.probe import hook_points
from paceline.probe.instruments.loaders import TrainingLoader
from paceline.rules.loader_settings import DATA_IS_ON_GPU
from paceline.rules.setting import Setting, TuningFacts


class PersistentWorkers(Setting):
    """Sets `persistent_workers` on each loader that has workers."""

    name = "persistent_workers"
    code = "DataLoader(..., persistent_workers=True)"
    needs = TrainingLoader, "it needs a training DataLoader"

    @classmethod
    def choices(cls, facts: TuningFacts) -> list[bool]:
        return [False, True] if "workers" in facts.effect else []

    @classmethod
    def why_no_effect(cls, facts: TuningFacts) -> str | None:
        return DATA_IS_ON_GPU if facts.loads_on_gpu else super().why_no_effect(facts)

    def apply(self, value: Any) -> None:
        def keep(loader: Any) -> None:
            vars(loader)["persistent_workers"] = loader.num_workers > 0  # DataLoader refuses a plain assignment

        hook_points.LOADER_ITER.before(keep)
