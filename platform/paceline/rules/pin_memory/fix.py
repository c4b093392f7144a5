"""Edits of the user's source for `pin_memory`."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, devices
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix


class PinMemoryFix(Fix):
    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        return devices.pin_batches(project, bool(value))
