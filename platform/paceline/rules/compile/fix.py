"""Edits of the user's source for `compile`."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, model
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix, patches_for


class CompileFix(Fix):
    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        if not value:
            return patches_for({"eager": True}, project, where)
        return model.compile_model(project, value if isinstance(value, str) else None)
