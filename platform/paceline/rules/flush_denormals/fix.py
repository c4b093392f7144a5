"""Edits of the user's source for `flush_denormals`."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, process
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix


class FlushDenormalsFix(Fix):
    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        return process.call_at_start(project, "set_flush_denormal", True, "flush subnormal numbers")
