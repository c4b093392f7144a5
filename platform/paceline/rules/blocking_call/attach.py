"""Blocking calls, as `attach` sees them."""

from paceline.analysis.kinds import Kind
from paceline.analysis.outside_stacks import OutsideRow
from paceline.rules.hypothesis import Hypothesis
from paceline.rules.outside import OutsideCause, OutsideView, Position, is_loading


class BlockingCallOutside(OutsideCause):
    """Claims the statements that wait, and suspects another thread that holds the GIL."""

    fix = "Do it less often, or in another process."
    position = Position.BEFORE_STATEMENTS
    stretches_lines = True

    def claims(self, row: OutsideRow) -> bool:
        return row.kind == Kind.WAITING and not is_loading(row)

    def suspect(self, view: OutsideView) -> list[Hypothesis]:
        if view.shown is None or view.shown.gil_holder is None:
            return []
        summary = "Another thread is busy here while the training's stands, as if for the GIL."
        return [Hypothesis(summary, self.fix, view.shown.gil_holder, rank=view.straggling_rank)]
