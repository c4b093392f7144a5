"""Edits of the user's source for `data_loading`."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, loaders
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix


class DataLoadingFix(Fix):
    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        return loaders.whole_batches(project)
