"""Edits of the user's source for `batch_size`."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, loaders
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix


class BatchSizeFix(Fix):
    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        return loaders.with_argument(project, "batch_size", value)
