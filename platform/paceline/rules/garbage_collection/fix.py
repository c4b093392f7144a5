"""Edits of the user's source for `garbage_collection`."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, process
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix


class GarbageCollectionFix(Fix):
    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        return process.quiet_collector(project, where)
