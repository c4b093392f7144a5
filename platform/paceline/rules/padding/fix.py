"""Edits of the user's source for `padding`."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, Tier, arguments
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix
from paceline.rules.padding.runtime import _SHORTER


class PaddingFix(Fix):
    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        return arguments.change_everywhere(project, "padding", '"max_length"', '"longest"', Tier.BEHAVIOUR, _SHORTER)
