"""Keep a DataLoader's workers from one epoch to the next."""

from typing import Any

from paceline.core.patching import before
from paceline.probe.instruments.loaders import TrainingLoader
from paceline.rules.loader_settings import DATA_IS_ON_GPU
from paceline.rules.setting import ScriptFacts, Setting


class PersistentWorkers(Setting):
    name = "persistent_workers"
    code = "DataLoader(..., persistent_workers=True)"
    needs = TrainingLoader, "it needs a training DataLoader"

    @classmethod
    def choices(cls, look: ScriptFacts) -> list[bool]:
        return [False, True] if "workers" in look.effect else []

    @classmethod
    def why_idle(cls, look: ScriptFacts) -> str | None:
        return DATA_IS_ON_GPU if look.loads_on_gpu else super().why_idle(look)

    def apply(self, value: Any) -> None:
        def keep(loader: Any) -> None:
            vars(loader)["persistent_workers"] = loader.num_workers > 0  # DataLoader refuses a plain assignment

        before(self.torch.utils.data.DataLoader, "__iter__", keep)
