"""The statements outside the model's arithmetic that take a large share of the time, alone or as one helper."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from paceline.analysis.account import Row
from paceline.analysis.kinds import Kind
from paceline.core.policy import POLICY
from paceline.core.values import Location
from paceline.probe.events import Work


@dataclass(frozen=True)
class Hotspot:
    rows: tuple[Row, ...]  # most time first

    @property
    def top(self) -> Row:
        return self.rows[0]

    @property
    def share(self) -> float:
        return sum(row.share for row in self.rows)

    @property
    def ms(self) -> float:
        return sum(row.ms for row in self.rows)

    @property
    def lines(self) -> frozenset[Location]:
        return frozenset(row.where for row in self.rows if row.where)


def _is_outside(row: Row, work: Sequence[Work]) -> bool:
    """The fixed cost of the model's own layers is no fault of their statement's."""
    if row.kind != Kind.DISPATCH:
        return row.kind != Kind.MODEL
    own = [one for one in work if one.where == row.where]
    in_calls = sum(1000 * (one.seconds + one.backward_seconds) + POLICY.node_ms * one.calls for one in own)
    return row.via is None and (
        not row.passes or (bool(own) and "optimizer" not in row.passes and row.ms > 4 * in_calls)
    )


def costly_among(rows: Sequence[Row], work: Sequence[Work]) -> list[Hotspot]:
    """Most time first."""
    outside = [row for row in rows if _is_outside(row, work)]
    # Beside one costly statement, a second is worth naming sooner: it is what shows next.
    large = any(row.share >= POLICY.locating_share for row in outside)
    least = POLICY.culprit_share if large else POLICY.locating_share
    groups: dict[object, list[Row]] = defaultdict(list)
    for row in outside:
        helper = row.path[0] if len(row.path) > 1 else row.loading and row.where and row.where.function
        groups[row.where if row.share >= least or not helper else ("under", helper)].append(row)
    found = [Hotspot(tuple(group)) for group in groups.values()]
    return sorted(
        (one for one in found if one.top.share >= least or one.share >= POLICY.locating_share),
        key=lambda one: -one.share,
    )[:4]
