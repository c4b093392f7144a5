"""Edits of the user's source for `worker_restart`."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, loaders
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix


class WorkerRestartFix(Fix):
    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        return loaders.with_argument(project, "persistent_workers", True)
