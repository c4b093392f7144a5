"""Edits of the user's source for `keep_activations`."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, model
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix


class KeepActivationsFix(Fix):
    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        return model.keep_activations(project)
