"""The statements whose time differs between two versions of a program. They go by their text, so lines may move."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from paceline.analysis.account import Account
from paceline.core.policy import POLICY
from paceline.core.values import Location

_MOST = 5


@dataclass(frozen=True, kw_only=True)
class Moved:
    arm: str
    where: Location | None  # None if the statement is gone
    was: Location | None  # None if it is new
    ms_before: float | None  # None where no sample fell on it
    ms: float | None

    @property
    def extra_ms(self) -> float:
        return (self.ms or 0.0) - (self.ms_before or 0.0)


def _ms_by_statement(accounts: Sequence[Account]) -> dict[Location, float]:
    found: dict[Location, float] = defaultdict(float)
    for row in (row for one in accounts for row in one.rows):
        if row.where is not None:
            found[row.where] += row.ms / len(accounts)
    return found


def _matched(before: list[Location], after: list[Location]) -> list[tuple[Location | None, Location | None]]:
    """By text, from the closest likeness down; then an edited statement by what it assigns, or by its place."""
    likenesses = (
        lambda one: (os.path.basename(one.file), one.function, one.text),
        lambda one: (one.function, one.text),
        lambda one: one.text,
        lambda one: (one.function, one.text.partition(" = ")[0]),
        lambda one: (one.file, one.function, one.line, one.text.partition("(")[0]),
    )
    pairs: list[tuple[Location | None, Location | None]] = []
    before, after = (sorted(side, key=lambda one: one.line) for side in (before, after))
    for key in likenesses:
        for old in before[:]:
            if (new := next((one for one in after if key(one) == key(old)), None)) is not None:
                pairs.append((old, new))
                before.remove(old)
                after.remove(new)
    return [*pairs, *((one, None) for one in before), *((None, one) for one in after)]


def moved(arm: str, baseline: Sequence[Account], other: Sequence[Account]) -> list[Moved]:
    """Those that make a real part of the difference, the largest first."""
    before, after = _ms_by_statement(baseline), _ms_by_statement(other)
    total = sum(after.values()) - sum(before.values())
    found = [
        Moved(arm=arm, where=new, was=old, ms_before=before[old] if old else None, ms=after[new] if new else None)
        for old, new in _matched(list(before), list(after))
    ]
    large = [one for one in found if total and one.extra_ms / total >= POLICY.culprit_share]
    return sorted(large, key=lambda one: -abs(one.extra_ms))[:_MOST]
