"""Edits of the user's source for `file_reopen`."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, caching
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix


class FileReopenFix(Fix):
    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        return caching.keep_open(project, where)
