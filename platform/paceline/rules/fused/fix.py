"""Edits of the user's source for `fused`."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, Tier, arguments
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix
from paceline.rules.fused.runtime import FUSABLE


class FusedFix(Fix):
    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        site, text = project.evidence.owners.trained.site, "True" if value else "None"
        return arguments.set_at(project, site, "|".join(FUSABLE), "fused", text, Tier.NUMERICS)
