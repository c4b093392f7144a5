"""The account of a step: its wall time, with rare work averaged in, by statement and kind. It sums to 100%."""

from paceline.analysis.account.rows import NO_ACCOUNT, OTHER_RANKS, Account, Bound, Layer, Row, scaled, summed
from paceline.analysis.account.sampled import account_of

__all__ = ["NO_ACCOUNT", "OTHER_RANKS", "Account", "Bound", "Layer", "Row", "account_of", "scaled", "summed"]
