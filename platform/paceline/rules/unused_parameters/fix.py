"""Edits of the user's source for `unused_parameters`."""

from collections.abc import Iterable
from dataclasses import replace

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, Tier, arguments
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix


class UnusedParametersFix(Fix):
    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        differs = "a later step that leaves a parameter unused would fail"
        ways = arguments.change_everywhere(project, "find_unused_parameters", "True", "False", Tier.BEHAVIOUR)
        return [replace(one, differs=differs, visible=True) for one in ways]
