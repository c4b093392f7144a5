"""A straggling rank, as `attach` sees it."""

from paceline.rules.hypothesis import Hypothesis
from paceline.rules.outside import OutsideCause, OutsideView, Position


class StragglerOutside(OutsideCause):
    """Names the rank that the others wait for, if none of its statements can be named."""

    fix = "Look at what that rank does and the others do not."
    position = Position.IF_NO_STATEMENT

    def suspect(self, view: OutsideView) -> list[Hypothesis]:
        if view.straggler is None:
            return []
        rank = view.straggler.rank
        summary = f"Rank {rank} spends far less time than the others in backward and collectives."
        return [Hypothesis(summary, self.fix, rank=rank)]
