"""Stop DistributedDataParallel from searching each step's graph for unused parameters."""

from collections.abc import Iterable
from dataclasses import replace

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, Tier, arguments
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix

_DIFFERS = "a later step that leaves a parameter unused would fail"


class UnusedParametersFix(Fix):
    """Passes `find_unused_parameters=False`."""

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        patches = arguments.change_in_any_call(
            project, "find_unused_parameters", "True", "False", Tier.BEHAVIOUR, _DIFFERS
        )
        return [replace(patch, visible=True) for patch in patches]
