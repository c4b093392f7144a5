"""Side work, as `attach` sees it."""

from paceline.analysis.names import Kind
from paceline.analysis.outside_stacks import Share
from paceline.rules.outside import OutsideCause, is_loading


class SideWorkOutside(OutsideCause):
    """Claims the statements that log, save or evaluate."""

    fix = "Do it less often."

    def claims(self, row: Share) -> bool:
        return row.kind == Kind.UPKEEP and not is_loading(row)
