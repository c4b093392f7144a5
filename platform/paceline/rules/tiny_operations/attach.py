"""Tiny operations, as `attach` sees them."""

from paceline.analysis.names import Kind
from paceline.analysis.outside_stacks import Share
from paceline.rules.outside import OutsideCause


class TinyOperationsOutside(OutsideCause):
    """Claims the model's statements that run in nested Python loops."""

    fix = "Vectorise the loops."

    def claims(self, row: Share) -> bool:
        return row.kind == Kind.DISPATCH
