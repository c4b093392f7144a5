"""Keep a DataLoader's workers from one epoch to the next."""

from collections.abc import Iterable
from typing import Any

from paceline import rewriting
from paceline.core.change import Value
from paceline.core.patching import before
from paceline.core.values import Where
from paceline.probe.instruments.loaders import TrainingLoader
from paceline.rewriting import Patch
from paceline.settings import Look, Setting
from paceline.settings._loaders import DATA_IS_ON_GPU


class PersistentWorkers(Setting):
    code = "DataLoader(..., persistent_workers=True)"
    needs = TrainingLoader, "it needs a training DataLoader"

    @classmethod
    def choices(cls, look: Look) -> list[bool]:
        return [False, True] if "workers" in look.effect else []

    @classmethod
    def why_idle(cls, look: Look) -> str | None:
        return DATA_IS_ON_GPU if look.loads_on_gpu else super().why_idle(look)

    @classmethod
    def patches(cls, value: Value, project: "rewriting.Project", where: Where | None) -> Iterable[Patch]:
        return rewriting.loaders.with_argument(project, "persistent_workers", True)

    def apply(self, value: Any) -> None:
        def keep(loader: Any) -> None:
            vars(loader)["persistent_workers"] = loader.num_workers > 0  # DataLoader refuses a plain assignment

        before(self.torch.utils.data.DataLoader, "__iter__", keep)
