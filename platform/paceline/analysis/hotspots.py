"""The statements outside the model's arithmetic that take a large share of the time, alone or as one helper."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from paceline.analysis.account import Row
from paceline.analysis.kinds import Kind
from paceline.core.policy import POLICY
from paceline.core.values import Location
from paceline.probe.events import Work

_MOST_HOTSPOTS = 4
_MOSTLY_PYTHON_FACTOR = 4  # a statement that takes so many times as long as its torch calls is more than their cost


@dataclass(frozen=True)
class Hotspot:
    """One costly statement, or the statements of one helper that are costly together."""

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


def hotspots_among(rows: Sequence[Row], inspected: Sequence[Work]) -> list[Hotspot]:
    """Group the costly rows into hotspots, most time first."""
    outside = [row for row in rows if _is_outside_model(row, inspected)]
    # Beside one costly statement, a second is worth naming sooner: it is what shows next.
    has_large = any(row.share >= POLICY.locating_share for row in outside)
    least_share = POLICY.culprit_share if has_large else POLICY.locating_share
    groups: dict[object, list[Row]] = defaultdict(list)
    for row in outside:
        helper = _helper_of(row) if row.share < least_share else None
        groups[("under", helper) if helper else row.where].append(row)
    hotspots = [Hotspot(tuple(group)) for group in groups.values()]
    costly = [spot for spot in hotspots if spot.top.share >= least_share or spot.share >= POLICY.locating_share]
    return sorted(costly, key=lambda spot: -spot.share)[:_MOST_HOTSPOTS]


def _helper_of(row: Row) -> Location | str | None:
    """The loop's statement that calls this one, or the dataset's method that it is in."""
    if len(row.path) > 1:
        return row.path[0]
    return row.where.function if row.loading and row.where else None


def _is_outside_model(row: Row, inspected: Sequence[Work]) -> bool:
    """The fixed cost of the model's own layers is no fault of their statement's."""
    if row.kind != Kind.DISPATCH:
        return row.kind != Kind.MODEL
    if row.via is not None or "optimizer" in row.passes:
        return False
    if not row.passes:
        return True
    own = [work for work in inspected if work.where == row.where]
    in_calls_ms = sum(1000 * (work.seconds + work.backward_seconds) + POLICY.node_ms * work.calls for work in own)
    return bool(own) and row.ms > _MOSTLY_PYTHON_FACTOR * in_calls_ms
