"""Pad each batch only to its longest sequence."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, Tier, arguments
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix

SHORTER_BATCHES = "batches are only as long as their longest sequence"


class PaddingFix(Fix):
    """Changes a tokenizer's `padding` argument."""

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        return arguments.change_in_any_call(
            project, "padding", '"max_length"', '"longest"', Tier.BEHAVIOUR, SHORTER_BATCHES
        )
