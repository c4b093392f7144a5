"""Edits of the user's source for `gradient_layout`."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, Tier, arguments
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix


class GradientLayoutFix(Fix):
    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        sparse = str(value == "sparse")
        return arguments.set_at(project, where, "Embedding(Bag)?", "sparse", sparse, Tier.NUMERICS)
