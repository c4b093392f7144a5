"""Tiny operations, as `attach` sees them."""

from paceline.analysis.kinds import Kind
from paceline.analysis.outside_stacks import OutsideRow
from paceline.rules.outside import OutsideCause


class TinyOperationsOutside(OutsideCause):
    """Claims the model's statements that run in nested Python loops."""

    fix = "Vectorise the loops."

    def claims(self, row: OutsideRow) -> bool:
        return row.kind == Kind.DISPATCH
