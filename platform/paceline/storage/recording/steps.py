"""Join the probe's rows into steps, and steps into trainings."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from paceline.probe.events import Source
from paceline.probe.stream import LONGEST_ACCUMULATION, MANUAL, PASS, PHASES, ROW_FIELDS, STAMPED, UPDATE, WAIT_FIELDS
from paceline.storage.recording.device_times import BUSY_COLUMNS, DeviceTimes
from paceline.storage.recording.filling import filled

ROW_TYPE = np.dtype([(name, "<" + code) for name, code in ROW_FIELDS])
WAIT_TYPE = np.dtype([(name, "<" + code) for name, code in WAIT_FIELDS])
Rows = NDArray[Any]
Indices = NDArray[np.intp]


def assemble(rows: Rows, sources: Mapping[int, Source], device: DeviceTimes | None = None) -> pd.DataFrame:
    """One line a step. Times are in seconds; what was never observed is NaN.

    `end` is when the host left the step, and `done` when the step was finished, which on a GPU is later.
    """
    ends, training = boundaries(rows, sources)
    rows = rows[: ends[-1] + 1] if len(ends) else rows[:0]
    starts = np.r_[0, ends[:-1] + 1][: len(ends)]

    def total(values: NDArray[Any]) -> NDArray[np.float64]:
        return np.add.reduceat(values, starts, dtype=np.float64) if len(ends) else np.empty(0)

    def known(column: str, among: NDArray[np.bool_]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        use = among & ~np.isnan(rows[column])
        count = total(use)
        return np.where(count > 0, total(np.where(use, rows[column], 0)), np.nan), np.maximum(count, 1)

    phases = {phase: total(rows[phase]) for phase in PHASES}
    seconds = sum(phases.values())
    # With several optimizers, what precedes the first update stands for the step.
    updates = np.cumsum(rows["kind"] == UPDATE) - (rows["kind"] == UPDATE)
    leading = updates == np.repeat(updates[starts], ends - starts + 1)
    marked = rows["kind"] == MANUAL

    samples = known("samples", marked)[0]
    samples = np.where(np.isnan(samples), known("samples", rows["loader"] == 1)[0], samples)
    guess = known("samples", leading)[0]
    guessed = np.isnan(samples) & ~np.isnan(guess)
    samples = np.where(guessed, guess, samples)
    given, (summed, count) = known("loss", marked)[0], known("loss", leading)
    for phase in ("data", "forward", "backward", "optimizer"):
        if not phases[phase].any():
            phases[phase][:] = np.nan
    steps = pd.DataFrame(
        {
            "end": rows["end"][ends],
            "done": rows["end"][ends] + (0 if device is None else device.lag[ends]),
            "seconds": seconds,
            **phases,
            "samples": samples,
            "guessed": guessed,
            "elements": known("elements", leading)[0],
            "loss": np.where(np.isnan(given), summed / count, given),
            "updates": total(rows["kind"] == UPDATE),
            "detailed": total(rows["loader"] == STAMPED) == 0,
            "training": training,
            "source": rows["source"][ends],
            "rows": ends + 1,
        },
        copy=False,
    )
    if device is not None:
        steps["device_timed"] = total(~device.timed[: len(rows)]) == 0
        for number, column in enumerate(BUSY_COLUMNS):
            steps[column] = total(device.busy[: len(rows), number])
    steps = steps if steps["detailed"].all() else filled(steps)
    if device is not None:
        steps["gpu_busy"] = steps[list(BUSY_COLUMNS)].sum(axis=1, skipna=False)
    return steps


def boundaries(rows: Rows, sources: Mapping[int, Source]) -> tuple[Indices, Indices]:
    """The last row of each step, and the training that it belongs to."""
    kind, source = rows["kind"], rows["source"].astype(np.intp)
    if (kind == MANUAL).any():
        ends = np.flatnonzero(kind == MANUAL)
        return ends, np.zeros(len(ends), np.intp)
    updates = np.flatnonzero(kind == UPDATE)
    source[updates] = _join_throwaways(source[updates], sources)
    closing = np.flatnonzero((kind == UPDATE) | _stands_alone(kind))
    if not len(closing):
        return closing, closing
    source = source[closing]
    training = _overlapping(source)
    last = np.ones(len(closing), bool)
    edges = np.flatnonzero(np.diff(training, prepend=-1, append=-1))
    for first, stop in pairwise(edges):
        part = source[first:stop]
        if part.min() != part.max() and (kind[closing[first:stop]] == UPDATE).all():
            # A step begins at each update by the busiest optimizer.
            serials, seen, counts = np.unique(part, return_index=True, return_counts=True)
            lead = serials[np.argmin(np.where(counts >= counts.max() - 1, seen, len(part)))]
            last[first : stop - 1] = (part[1:] == lead) & (np.arange(len(part) - 1) >= seen[serials == lead])
    return closing[last], training[last]


def _stands_alone(kind: NDArray[Any]) -> NDArray[np.bool_]:
    """Backward passes that no optimizer update follows: the update is written by hand."""
    window = np.cumsum(kind == UPDATE)
    passes: NDArray[np.bool_] = kind == PASS
    counts = np.bincount(window[passes], minlength=window[-1] + 1 if len(kind) else 1)
    alone = counts > LONGEST_ACCUMULATION
    if len(counts) == 1:
        return passes
    # Passes after the last update are an unfinished accumulation, unless there are too many for that.
    usual = np.median(counts[:-1][counts[:-1] > 0]) if counts[:-1].any() else 0  # a stamped step shows no passes
    alone[-1] |= counts[-1] > max(2 * usual, 8)
    alone[:-1] |= (counts[:-1] > max(8 * usual, 64)) & (len(counts) > 3)
    result: NDArray[np.bool_] = passes & alone[window]
    result[:-1] &= kind[1:] != UPDATE
    return result


def _join_throwaways(serials: Indices, sources: Mapping[int, Source]) -> Indices:
    """An optimizer made anew for every step, on the same weights, is one training."""
    if not len(serials):
        return serials
    counts = np.bincount(serials)
    names = np.arange(len(counts))
    present = np.flatnonzero(counts)
    for before, serial in pairwise(present.tolist()):
        if counts[before] == 1 and serial in sources and sources[serial].same_weights:
            names[serial] = names[before]
    return names[serials]


def _overlapping(source: Indices) -> Indices:
    """Number the trainings: one ends where none of its optimizers or models appears again."""
    position = np.arange(len(source))
    last_seen = np.zeros(source.max() + 1, np.intp)
    last_seen[source] = position
    over = np.maximum.accumulate(last_seen[source]) == position
    return np.r_[0, np.cumsum(over)[:-1]]  # type: ignore[no-any-return]
