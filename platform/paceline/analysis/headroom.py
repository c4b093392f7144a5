"""Would faster hardware help? Split a step into what it would shorten and what it would not."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paceline.analysis.measurement import Measurement
from paceline.analysis.shape import Floats, Mask
from paceline.analysis.verdict import judge, phase_seconds
from paceline.probe.events import Inspected
from paceline.probe.stream import BACKWARD, DATA, FORWARD, OPTIMIZER
from paceline.storage.recording.recording import Recording


@dataclass(frozen=True, kw_only=True)
class Headroom:
    batch_size: int | None  # None if its samples are not known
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
    if len(set(sizes)) < 3 or not all(arm[0].counted for arm in arms):
        return None
    whole = np.array([np.median([sum(filter(None, one.phase_ms.values())) for one in arm]) for arm in arms])
    waits = np.array([np.median([one.phase_ms["data"] or 0.0 for one in arm]) for arm in arms])
    # A larger batch takes no less time. Where it seems to, the smaller one was disturbed.
    rest = np.array([(whole - waits)[sizes >= size].min() for size in sizes])
    whole = rest + waits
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


def from_inspection(recording: Recording) -> Headroom | None:
    """Where the batch size cannot be varied: from the time spent inside torch's calls, which is rougher."""
    verdict, phases = judge(recording), phase_seconds(recording)[0]
    mean = phases[verdict.fast].mean(axis=0)
    share, size = _arithmetic_share(recording, mean, verdict.fast), recording.steps["samples"].median()
    if share is None:
        return None
    waits, rest = 1000 * float(mean[DATA]), 1000 * float(mean.sum() - mean[DATA])
    compute = min(share, 0.98) * rest
    known = not np.isnan(size)
    pays = (
        max(1, int(float(f"{size * (rest - compute) / (compute - waits):.2g}"))) if known and compute > waits else None
    )
    return Headroom(
        batch_size=int(size) if known else None,
        fixed_ms=rest - compute,
        input_ms=waits,
        compute_ms=compute,
        most_gain=(rest + waits) / (rest - compute + waits),
        pays_from_batch_size=pays,
    )


def _arithmetic_share(recording: Recording, mean: Floats, normal: Mask) -> float | None:
    """Of the time that is not spent waiting for data."""
    ends = recording.steps["end"].to_numpy()
    if "gpu_busy" in recording.steps and (busy := recording.steps["gpu_busy"][normal].mean()) >= 0:
        return float(busy / (mean.sum() - mean[DATA]))
    inspected = [(one.arithmetic, int(np.searchsorted(ends, one.start))) for one in recording.events(Inspected)]
    seen = [spent for spent, at in inspected if spent is not None and normal[max(0, at - 2) : at + 2].any()]
    if not seen or not mean[FORWARD] or recording.effect.get("device", "cpu") != "cpu":
        return None
    forward, optimizer, other = (
        np.median([one.get(p, 0.0) for one in seen]) for p in ("forward", "optimizer", "other")
    )
    # The backward pass runs in C++, unseen; it mirrors the forward.
    passes = min(1.0, forward / mean[FORWARD]) * (mean[FORWARD] + mean[BACKWARD])
    return float((passes + min(optimizer, mean[OPTIMIZER]) + other) / (mean.sum() - mean[DATA]))
