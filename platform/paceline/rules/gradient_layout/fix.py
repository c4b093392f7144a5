"""Give an embedding table sparse or dense gradients."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, Tier, arguments
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix


class GradientLayoutFix(Fix):
    """Passes `sparse` to the embedding."""

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        is_sparse = value == "sparse"
        return arguments.set_at(project, where, "Embedding(Bag)?", "sparse", str(is_sparse), Tier.NUMERICS)
