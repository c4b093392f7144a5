"""Change the batch size of the training's DataLoader."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix
from paceline.rules.workers.fix import set_loader_argument


class BatchSizeFix(Fix):
    """Passes `batch_size` to the loader."""

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        return set_loader_argument(project, "batch_size", value, differs="the batches are of another size")
