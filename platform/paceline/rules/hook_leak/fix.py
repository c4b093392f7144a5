"""Edits of the user's source for `hook_leak`."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, hooks
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix


class HookLeakFix(Fix):
    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        return hooks.register_once(project, where)
