"""Join the probe's rows into steps, and steps into trainings.

The probe writes a row for each backward pass, optimizer update and call of `paceline.step()`. A row's `source` is
the serial number of its optimizer or model.
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from paceline.probe.events import Source
from paceline.probe.stream import (
    LONGEST_ACCUMULATION,
    MANUAL,
    PASS,
    PHASES,
    ROW_FIELDS,
    TIMESTAMPED,
    UPDATE,
    WAIT_FIELDS,
)
from paceline.storage import migrate
from paceline.storage.arrays import Floats, Mask, Rows
from paceline.storage.recording.device_times import BUSY_COLUMNS, DeviceTimes
from paceline.storage.recording.filling import fill_timestamped_steps

ROW_TYPE = np.dtype([(name, "<" + code) for name, code in ROW_FIELDS])
WAIT_TYPE = np.dtype([(name, "<" + code) for name, code in WAIT_FIELDS])
Indices = NDArray[np.intp]

# Every training has these, so a total of zero means that the probe could not see the phase.
_EXPECTED_PHASES = ("data", "forward", "backward", "optimizer")

# Backward passes in a row are a gradient accumulation, unless they outnumber both a multiple of the usual accumulation
# and a floor. After the last update they can only be an unfinished accumulation, so the limits there are tight.
_TRAILING_FACTOR = 2
_TRAILING_FLOOR_PASSES = 8
_INNER_FACTOR = 8
_INNER_FLOOR_PASSES = 64
_MIN_UPDATES_FOR_USUAL = 3  # fewer do not show what the usual accumulation is


class _RowsByStep:
    """Sums over the rows of each step."""

    def __init__(self, rows: Rows, last_rows: Indices) -> None:
        self._rows = rows
        self._last_rows = last_rows
        self._first_rows = np.r_[0, last_rows[:-1] + 1][: len(last_rows)]

    def total(self, values: NDArray[Any]) -> Floats:
        if not len(self._last_rows):
            return np.empty(0)
        return np.add.reduceat(values, self._first_rows, dtype=np.float64)

    def measured_total(self, column: str, among: Mask) -> Floats:
        """Sum a column over the chosen rows. A step in which none of them has a value gets NaN."""
        usable = among & ~np.isnan(self._rows[column])
        return np.where(self.total(usable) > 0, self.total(np.where(usable, self._rows[column], 0)), np.nan)

    def measured_mean(self, column: str, among: Mask) -> Floats:
        count = self.total(among & ~np.isnan(self._rows[column]))
        return self.measured_total(column, among) / np.maximum(count, 1)

    def up_to_first_update(self) -> Mask:
        is_update = self._rows["kind"] == UPDATE
        earlier_updates = np.cumsum(is_update) - is_update
        at_step_start = np.repeat(earlier_updates[self._first_rows], self._last_rows - self._first_rows + 1)
        return np.asarray(earlier_updates == at_step_start)


def assemble(rows: Rows, sources: Mapping[int, Source], device: DeviceTimes | None = None) -> pd.DataFrame:
    """Build the table of steps. Times are in seconds, and what was never observed is NaN.

    `end` is when the host left the step, and `done` when the step was finished, which on a GPU is later.
    """
    last_rows, training = boundaries(rows, sources)
    row_count = last_rows[-1] + 1 if len(last_rows) else 0
    rows = rows[:row_count]
    by_step = _RowsByStep(rows, last_rows)
    lag = 0 if device is None else device.lag[last_rows]
    steps = pd.DataFrame(
        {
            "end": rows["end"][last_rows],
            "done": rows["end"][last_rows] + lag,
            **_time_columns(rows, by_step),
            **_work_columns(rows, by_step),
            "updates": by_step.total(rows["kind"] == UPDATE),
            "detailed": by_step.total(rows["loader"] == TIMESTAMPED) == 0,
            "training": training,
            "source": rows["source"][last_rows],
            "rows": last_rows + 1,
        },
        copy=False,
    )
    if device is not None:
        steps["device_timed"] = by_step.total(~device.timed[:row_count]) == 0
        for number, column in enumerate(BUSY_COLUMNS):
            steps[column] = by_step.total(device.busy[:row_count, number])
    if not steps["detailed"].all():
        steps = fill_timestamped_steps(steps)
    if device is not None:
        steps["gpu_busy"] = steps[list(BUSY_COLUMNS)].sum(axis=1, skipna=False)
    return steps


def _time_columns(rows: Rows, by_step: _RowsByStep) -> dict[str, Any]:
    phases = {phase: by_step.total(rows[phase]) for phase in PHASES}
    seconds = sum(phases.values())
    for phase in _EXPECTED_PHASES:
        if not phases[phase].any():
            phases[phase][:] = np.nan
    return {"seconds": seconds, **phases}


def _work_columns(rows: Rows, by_step: _RowsByStep) -> dict[str, NDArray[Any]]:
    """Each step's samples, elements and loss. What the user gave to `paceline.step()` comes first."""
    from_user = rows["kind"] == MANUAL
    # With several optimizers, what precedes the first update stands for the step.
    leading = by_step.up_to_first_update()

    samples = by_step.measured_total("samples", from_user)
    samples = np.where(np.isnan(samples), by_step.measured_total("samples", rows["loader"] == 1), samples)
    samples, guessed = migrate.add_guessed_samples(samples, by_step.measured_total("samples", leading))
    loss = by_step.measured_total("loss", from_user)
    loss = np.where(np.isnan(loss), by_step.measured_mean("loss", leading), loss)
    elements = by_step.measured_total("elements", leading)
    return {"samples": samples, "guessed": guessed, "elements": elements, "loss": loss}


def boundaries(rows: Rows, sources: Mapping[int, Source]) -> tuple[Indices, Indices]:
    """Find the last row of each step, and the number of the training that the step belongs to."""
    kinds = rows["kind"]
    manual_rows = np.flatnonzero(kinds == MANUAL)
    if len(manual_rows):
        return manual_rows, np.zeros(len(manual_rows), np.intp)

    serials = rows["source"].astype(np.intp)
    updates = np.flatnonzero(kinds == UPDATE)
    serials[updates] = _merge_throwaway_optimizers(serials[updates], sources)
    candidates = np.flatnonzero((kinds == UPDATE) | _passes_without_optimizer(kinds))
    if not len(candidates):
        return candidates, candidates
    serials = serials[candidates]
    training = _number_trainings(serials)

    ends_step = np.ones(len(candidates), bool)
    training_edges = np.flatnonzero(np.diff(training, prepend=-1, append=-1))
    for first, stop in pairwise(training_edges):
        own_serials = serials[first:stop]
        has_several_sources = own_serials.min() != own_serials.max()
        if has_several_sources and (kinds[candidates[first:stop]] == UPDATE).all():
            ends_step[first : stop - 1] = _precedes_lead_optimizer(own_serials)
    return candidates[ends_step], training[ends_step]


def _precedes_lead_optimizer(serials: Indices) -> Mask:
    """For each update but the last, tell whether the next one begins a step.

    A step begins at each update by the busiest optimizer, or by the earliest of those that are about as busy.
    """
    optimizers, first_seen, counts = np.unique(serials, return_index=True, return_counts=True)
    is_busiest = counts >= counts.max() - 1  # the run may have ended in the middle of a step
    lead = np.argmin(np.where(is_busiest, first_seen, len(serials)))
    lead_has_begun = np.arange(len(serials) - 1) >= first_seen[lead]
    return np.asarray((serials[1:] == optimizers[lead]) & lead_has_begun)


def _passes_without_optimizer(kinds: NDArray[Any]) -> Mask:
    """Find the backward passes that are steps by themselves, because the script updates its weights by hand."""
    is_pass: Mask = kinds == PASS
    gap_of_row = np.cumsum(kinds == UPDATE)  # the rows between two updates are in one gap
    update_count = gap_of_row[-1] if len(kinds) else 0
    if update_count == 0:
        return is_pass
    passes_in_gap = np.bincount(gap_of_row[is_pass], minlength=update_count + 1)
    inner = passes_in_gap[:-1]
    usual = np.median(inner[inner > 0]) if inner.any() else 0  # a step in sampling mode shows no passes

    too_long = passes_in_gap > LONGEST_ACCUMULATION
    too_long[-1] |= passes_in_gap[-1] > max(_TRAILING_FACTOR * usual, _TRAILING_FLOOR_PASSES)
    if update_count >= _MIN_UPDATES_FOR_USUAL:
        too_long[:-1] |= inner > max(_INNER_FACTOR * usual, _INNER_FLOOR_PASSES)
    stands_alone: Mask = is_pass & too_long[gap_of_row]
    stands_alone[:-1] &= kinds[1:] != UPDATE
    return stands_alone


def _merge_throwaway_optimizers(serials: Indices, sources: Mapping[int, Source]) -> Indices:
    """Give one serial number to optimizers that are made anew for every step, on the same weights."""
    if not len(serials):
        return serials
    update_counts = np.bincount(serials)
    merged = np.arange(len(update_counts))
    for previous, serial in pairwise(np.flatnonzero(update_counts).tolist()):
        if update_counts[previous] == 1 and serial in sources and sources[serial].same_weights:
            merged[serial] = merged[previous]
    return merged[serials]


def _number_trainings(serials: Indices) -> Indices:
    """Number the trainings. One ends where none of its optimizers or models appears again."""
    positions = np.arange(len(serials))
    last_seen = np.zeros(serials.max() + 1, np.intp)
    last_seen[serials] = positions
    ends_training = np.maximum.accumulate(last_seen[serials]) == positions
    return np.asarray(np.r_[0, np.cumsum(ends_training)[:-1]])
