"""Have the CPU treat subnormal numbers as zero."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, switches
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix


class FlushDenormalsFix(Fix):
    """Calls `torch.set_flush_denormal(True)`."""

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        return switches.set_by_call(project, "set_flush_denormal", True, "flush subnormal numbers")
