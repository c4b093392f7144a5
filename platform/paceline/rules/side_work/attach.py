"""Side work, as `attach` sees it."""

from paceline.analysis.kinds import Kind
from paceline.analysis.outside_stacks import OutsideRow
from paceline.rules.outside import OutsideCause, is_loading


class SideWorkOutside(OutsideCause):
    """Claims the statements that log, save or evaluate."""

    fix = "Do it less often."

    def claims(self, row: OutsideRow) -> bool:
        return row.kind == Kind.UPKEEP and not is_loading(row)
