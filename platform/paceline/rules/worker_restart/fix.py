"""Keep the DataLoader's workers from one epoch to the next."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix
from paceline.rules.workers.fix import set_loader_argument


class WorkerRestartFix(Fix):
    """Passes `persistent_workers=True` to the loader."""

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        return set_loader_argument(project, "persistent_workers", True)
