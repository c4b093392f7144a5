"""The catch-all for `attach`."""

from paceline.rules.outside import OutsideCause


class CostlyLineOutside(OutsideCause):
    """Gets each costly statement that no other cause claims."""

    fix = "Do it once, or in bulk."
    catch_all = True
