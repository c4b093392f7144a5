"""What more ranks gain, and where the rest goes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paceline.analysis.measurement import Measurement
from paceline.core.values import Interval, StrEnum


class RankWork(StrEnum):
    """Whether more ranks share the same work, or each does it all."""

    SPLIT = "split"
    MULTIPLIED = "multiplied"


@dataclass(frozen=True, kw_only=True)
class Scaling:
    """How well a job uses more ranks.

    The three shares are of what perfect scaling would give. With an efficiency below 1, the four sum to 1.
    """

    ranks: int
    efficiency: Interval
    communication_share: float | None
    waiting_share: float | None
    slower_share: float | None  # of each rank's own work: shared cores and memory, or smaller batches
    work: RankWork | None


def scaling_of(before: Sequence[Measurement], after: Sequence[Measurement], speedup: Interval) -> Scaling:
    """Compare runs on fewer ranks with runs on more. `speedup` is for the same work."""
    factor = after[0].ranks / before[0].ranks
    efficiency = Interval(speedup.value / factor, speedup.low / factor, speedup.high / factor)
    communication = _added_share(before, after, "communication_share", efficiency.value)
    waiting = _added_share(before, after, "waiting_share", efficiency.value)
    lost = max(0.0, 1 - efficiency.value)
    explained = (communication or 0.0) + (waiting or 0.0)
    scale = lost / explained if explained > lost else 1.0
    return Scaling(
        ranks=after[0].ranks,
        efficiency=efficiency,
        communication_share=None if communication is None else communication * scale,
        waiting_share=None if waiting is None else waiting * scale,
        slower_share=None if communication is None or waiting is None else max(0.0, lost - explained),
        work=_work(before[0], after[0]),
    )


def _added_share(
    before: Sequence[Measurement], after: Sequence[Measurement], name: str, efficiency: float
) -> float | None:
    share_before, share_after = _mean_share(before, name), _mean_share(after, name)
    if share_before is None or share_after is None:
        return None
    return max(0.0, share_after - share_before * efficiency)


def _mean_share(runs: Sequence[Measurement], name: str) -> float | None:
    shares = [getattr(run, name) for run in runs if getattr(run, name) is not None]
    if shares:
        return float(np.mean(shares))
    return 0.0 if runs[0].ranks == 1 else None


def _work(before: Measurement, after: Measurement) -> RankWork | None:
    """Judge by the work in all: to the script's end, or else in a pass over its loader, or else in a step."""
    if before.counted and after.counted:
        growth = after.mean_work / before.mean_work
    elif before.elements and after.elements:
        growth = after.elements / before.elements
    else:
        return None
    log_ranks = np.log(after.ranks / before.ranks)
    if before.whole and after.whole:
        growth *= after.steps / before.steps
    elif before.batches and after.batches:
        growth *= after.batches / before.batches
    elif abs(np.log(growth)) > abs(log_ranks) / 2:
        return None  # its steps grow, and how many there would be is not known
    return RankWork.MULTIPLIED if np.log(growth) / log_ranks > 1 / 2 else RankWork.SPLIT
