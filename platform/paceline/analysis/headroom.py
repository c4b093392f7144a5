"""Would faster hardware help? Split a step into what it would shorten and what it would not."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paceline.analysis.arrays import two_digits
from paceline.analysis.measurement import Measurement
from paceline.analysis.verdict import judge, phase_seconds
from paceline.probe.events import Inspected
from paceline.probe.stream import BACKWARD, DATA, FORWARD, OPTIMIZER
from paceline.storage.arrays import Floats, Mask
from paceline.storage.recording.recording import Recording

_FEWEST_BATCH_SIZES = 3  # a line through two cannot show a disturbed run
_LEAST_FIXED_SHARE = 0.02  # no step is all arithmetic; this also bounds the gain at 50x
_MOST_UPDATE_SHARE = 0.9  # of the fixed time, that can be the optimizer's arithmetic


@dataclass(frozen=True, kw_only=True)
class Headroom:
    """A step, split by what a faster device would shorten."""

    batch_size: int | None  # None if its samples are not known
    fixed_ms: float  # Python and the launching of operations: the same at any batch size
    input_ms: float
    compute_ms: float
    most_gain: float  # with an infinitely fast device
    pays_from_batch_size: int | None  # where compute is half the step; None if it never is


def headroom(arms: Sequence[Sequence[Measurement]], own: int, update_ms: float = 0.0) -> Headroom | None:
    """Estimate it from one model at several batch sizes, of which `arms[own]` has the script's.

    `update_ms` is the optimizer's arithmetic, which no batch size changes but a faster device does.
    """
    sizes = np.array([arm[0].batch for arm in arms])
    if len(set(sizes)) < _FEWEST_BATCH_SIZES or not all(arm[0].counted for arm in arms):
        return None
    step_ms = np.array([np.median([sum(filter(None, run.phase_ms.values())) for run in arm]) for arm in arms])
    input_ms = np.array([np.median([run.phase_ms["data"] or 0.0 for run in arm]) for arm in arms])
    # A larger batch takes no less time. Where it seems to, the smaller one was disturbed.
    model_ms = np.array([(step_ms - input_ms)[sizes >= size].min() for size in sizes])
    # Fitted by relative error, or the largest batch alone would decide the intercept.
    _, intercept_ms = np.polyfit(sizes, model_ms, 1, w=1 / model_ms)
    constant_ms = float(np.clip(intercept_ms, _LEAST_FIXED_SHARE * model_ms.min(), model_ms.min()))
    update_ms = min(update_ms, _MOST_UPDATE_SHARE * constant_ms)
    fixed_ms = constant_ms - update_ms
    largest = sizes.argmax()
    net_ms_per_sample = (max(0.0, model_ms[largest] - constant_ms) - input_ms[largest]) / sizes[largest]
    return Headroom(
        batch_size=int(sizes[own]),
        fixed_ms=fixed_ms,
        input_ms=float(input_ms[own]),
        compute_ms=float(model_ms[own] - fixed_ms),
        most_gain=float((model_ms[own] + input_ms[own]) / (fixed_ms + input_ms[own])),
        pays_from_batch_size=_break_even_size(fixed_ms - update_ms, net_ms_per_sample),
    )


def from_inspection(recording: Recording) -> Headroom | None:
    """Estimate it from the time inside torch's calls, where the batch size cannot be varied. This is rougher."""
    fast = judge(recording).fast
    phases, _ = phase_seconds(recording)
    mean_seconds = phases[fast].mean(axis=0)
    share = _arithmetic_share(recording, mean_seconds, fast)
    if share is None:
        return None
    input_ms = 1000 * float(mean_seconds[DATA])
    model_ms = 1000 * float(mean_seconds.sum() - mean_seconds[DATA])
    compute_ms = min(share, 1 - _LEAST_FIXED_SHARE) * model_ms
    fixed_ms = model_ms - compute_ms
    size = recording.steps["samples"].median()
    return Headroom(
        batch_size=None if np.isnan(size) else int(size),
        fixed_ms=fixed_ms,
        input_ms=input_ms,
        compute_ms=compute_ms,
        most_gain=(model_ms + input_ms) / (fixed_ms + input_ms),
        pays_from_batch_size=_break_even_size(fixed_ms, (compute_ms - input_ms) / size) if size > 0 else None,
    )


def _break_even_size(fixed_ms: float, net_ms_per_sample: float) -> int | None:
    """The batch size at which compute is half the step, given what a sample adds to compute beyond its input."""
    if net_ms_per_sample <= 0:
        return None
    return max(1, two_digits(fixed_ms / net_ms_per_sample))


def _arithmetic_share(recording: Recording, mean_seconds: Floats, fast: Mask) -> float | None:
    """The share of arithmetic in the time that is not spent waiting for data."""
    model_seconds = mean_seconds.sum() - mean_seconds[DATA]
    if "gpu_busy" in recording.steps:
        busy_seconds = recording.steps["gpu_busy"][fast].mean()
        if busy_seconds >= 0:
            return float(busy_seconds / model_seconds)
    ends = recording.steps["end"].to_numpy()
    inspected = []
    for event in recording.events(Inspected):
        step = int(np.searchsorted(ends, event.start))
        if event.arithmetic is not None and fast[max(0, step - 2) : step + 2].any():
            inspected.append(event.arithmetic)
    if not inspected or not mean_seconds[FORWARD] or recording.effect.get("device", "cpu") != "cpu":
        return None

    def median_seconds(phase: str) -> float:
        return float(np.median([by_phase.get(phase, 0.0) for by_phase in inspected]))

    # The backward pass runs in C++, unseen; it mirrors the forward.
    forward_share = min(1.0, median_seconds("forward") / mean_seconds[FORWARD])
    in_passes = forward_share * (mean_seconds[FORWARD] + mean_seconds[BACKWARD])
    in_update = min(median_seconds("optimizer"), mean_seconds[OPTIMIZER])
    return float((in_passes + in_update + median_seconds("other")) / model_seconds)
