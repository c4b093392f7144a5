"""Edits of the user's source for `blocking_launches`."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.probe.instruments.gpu_flags import BLOCKING_VARIABLES
from paceline.rewriting import Patch, devices
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix


class BlockingLaunchesFix(Fix):
    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        return devices.unset_variable(project, where, BLOCKING_VARIABLES)
