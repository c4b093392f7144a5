"""What more ranks gain, and where the rest goes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paceline.analysis.measurement import Measurement
from paceline.core.values import Interval, StrEnum


class RankWork(StrEnum):
    SPLIT = "split"
    MULTIPLIED = "multiplied"


@dataclass(frozen=True, kw_only=True)
class Scaling:
    """The three shares are of what perfect scaling would give. With the efficiency they sum to 1, if it is below."""

    ranks: int
    efficiency: Interval
    communication_share: float | None
    waiting_share: float | None
    slower_share: float | None  # of each rank's own work: shared cores and memory, or smaller batches
    work: RankWork | None


def _work(before: Measurement, after: Measurement) -> RankWork | None:
    """By the work in all: to the script's end, or else in a pass over its loader, or else in a step."""
    if before.counted and after.counted:
        more = after.mean_work / before.mean_work
    elif before.elements and after.elements:
        more = after.elements / before.elements
    else:
        return None
    if before.whole and after.whole:
        more *= after.steps / before.steps
    elif before.batches and after.batches:
        more *= after.batches / before.batches
    elif abs(np.log(more)) > abs(np.log(after.ranks / before.ranks)) / 2:
        return None  # its steps grow, and how many there would be is not known
    return RankWork.MULTIPLIED if np.log(more) / np.log(after.ranks / before.ranks) > 0.5 else RankWork.SPLIT


def _mean(shares: Sequence[float | None], ranks: int) -> float | None:
    known = [one for one in shares if one is not None]
    return float(np.mean(known)) if known else 0.0 if ranks == 1 else None


def scaling_of(before: Sequence[Measurement], after: Sequence[Measurement], speedup: Interval) -> Scaling:
    """`speedup` is for the same work."""
    more = after[0].ranks / before[0].ranks
    efficiency = Interval(speedup.value / more, speedup.low / more, speedup.high / more)
    parts: list[float | None] = []
    for name in ("communication_share", "waiting_share"):
        was, now = (_mean([getattr(one, name) for one in side], side[0].ranks) for side in (before, after))
        parts.append(None if was is None or now is None else max(0.0, now - was * efficiency.value))
    lost, known = max(0.0, 1 - efficiency.value), sum(filter(None, parts))
    communication, waiting = (part and part * min(1.0, lost / known) for part in parts)
    return Scaling(
        ranks=after[0].ranks,
        efficiency=efficiency,
        communication_share=communication,
        waiting_share=waiting,
        slower_share=None if None in parts else max(0.0, lost - known),
        work=_work(before[0], after[0]),
    )
