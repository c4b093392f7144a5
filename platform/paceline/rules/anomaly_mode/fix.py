"""Edits of the user's source for `anomaly_mode`."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, process
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix


class AnomalyModeFix(Fix):
    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        return process.anomaly_off(project, where)
