"""Edits of the user's source for `memory_layout`."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, devices
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix


class MemoryLayoutFix(Fix):
    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        return devices.channels_last(project) if value else ()
