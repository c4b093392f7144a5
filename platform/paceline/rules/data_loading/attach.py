"""Slow loading, as `attach` sees it."""

from paceline.analysis.outside_stacks import OutsideRow
from paceline.rules.outside import OutsideCause, is_loading


class DataLoadingOutside(OutsideCause):
    """Claims the statements that make batches, or wait for them."""

    fix = "Do less for each sample, or try another number of workers."

    def claims(self, row: OutsideRow) -> bool:
        return is_loading(row)
