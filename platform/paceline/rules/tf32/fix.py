"""Edits of the user's source for `tf32`."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, devices
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix
from paceline.rules.tf32.runtime import _precision


class Tf32Fix(Fix):
    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        return devices.matmul_precision(project, _precision(value))
