"""Would faster hardware help? Split a step into what it would shorten and what it would not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paceline.analysis.measurement import Measurement


@dataclass(frozen=True, kw_only=True)
class Headroom:
    batch_size: int
    fixed_ms: float  # Python and the launching of operations: the same at any batch size
    input_ms: float
    compute_ms: float
    most_gain: float  # with an infinitely fast device
    pays_from_batch_size: int | None  # where compute is half the step; None if it never is


def headroom(arms: Sequence[Sequence[Measurement]], own: int, update_ms: float = 0.0) -> Headroom | None:
    """From one model at several batch sizes, of which `arms[own]` has the script's.

    `update_ms` is the optimizer's arithmetic, which no batch size changes but a faster device does.
    """
    sizes = np.array([arm[0].batch for arm in arms])
    if len(set(sizes)) < 3:
        return None
    whole = np.array([np.median([sum(filter(None, one.phase_ms.values())) for one in arm]) for arm in arms])
    waits = np.array([np.median([one.phase_ms["data"] or 0.0 for one in arm]) for arm in arms])
    rest = whole - waits
    # By relative error, or the largest batch alone would decide the intercept.
    fixed = float(np.clip(np.polyfit(sizes, rest, 1, w=1 / rest)[1], 0.02 * rest.min(), rest.min()))
    per_sample = max(0.0, float((rest[sizes.argmax()] - fixed) / sizes.max()))
    update_ms = min(update_ms, 0.9 * fixed)
    fixed -= update_ms
    margin = per_sample - waits[sizes.argmax()] / sizes.max()
    return Headroom(
        batch_size=int(sizes[own]),
        fixed_ms=fixed,
        input_ms=float(waits[own]),
        compute_ms=float(rest[own] - fixed),
        most_gain=float(whole[own] / (fixed + waits[own])),
        pays_from_batch_size=max(1, int(float(f"{(fixed - update_ms) / margin:.2g}"))) if margin > 0 else None,
    )
