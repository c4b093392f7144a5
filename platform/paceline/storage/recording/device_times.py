"""Put the steps of a training on a GPU on the device's clock, from the marks that the probe has queued.

A mark is a CUDA event that ends a span of one phase. The device cannot have idled while the span's last kernels were
pending, that is, between the host's reaching the mark and its own. For the rest of the span it is not known whether
it worked.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from paceline.probe.stream import BACKWARD, EVALUATION, FORWARD, MARK_FIELDS, NO_PHASE, OPTIMIZER, PHASES
from paceline.storage import migrate
from paceline.storage.arrays import Floats, Mask, Rows, map_file

MARK_TYPE = np.dtype([(name, "<" + code) for name, code in MARK_FIELDS])
BUSY_COLUMNS = tuple(f"gpu_busy_{phase}" for phase in PHASES)

# In these phases the host launches kernels throughout. If it ends this share of the span ahead of the device, the
# device never had to wait for it.
_LAUNCHING_PHASES = (FORWARD, BACKWARD, OPTIMIZER, EVALUATION)
_CLEAR_LEAD_SHARE = 0.2


class DeviceTimes(NamedTuple):
    """What the GPU's clock says of a block of rows. Each array has an entry for each row."""

    timed: Mask  # whether the row's times are the device's
    lag: Floats  # how many seconds later than the host the device finished the row
    busy: Floats  # seconds, with a column for each phase


def read_marks(process: Path | None) -> Rows:
    if process is None:
        return np.empty(0, MARK_TYPE)
    return map_file(process / "marks.bin", MARK_TYPE)


def busy_seconds(marks: Rows) -> Floats:
    """Estimate how long the GPU worked in each mark's span. The estimate errs towards an idle device."""
    seconds = marks["seconds"].astype(float)
    pending = np.minimum(marks["lag"], seconds)
    kept_busy = np.isin(marks["phase"], _LAUNCHING_PHASES) & (pending >= _CLEAR_LEAD_SHARE * seconds)
    return np.where(kept_busy, seconds, pending)


def apply(process: Path | None, rows: Rows, first_row: int, previous_end: float) -> DeviceTimes | None:
    """Overwrite the phases of `rows` with the device's times where it has them. Returns None if it has none at all.

    `first_row` is the number of the first row, and `previous_end` the host's time at the end of the row before it.
    """
    if process is None:
        return None
    marks = read_marks(process)
    if len(marks):
        return _apply_marks(rows, marks, previous_end)
    migrated = migrate.apply_device_bin(process, rows, first_row)
    if migrated is None:
        return None
    timed, busy = migrated
    return DeviceTimes(timed, np.zeros(len(rows)), busy)


def _apply_marks(rows: Rows, all_marks: Rows, previous_end: float) -> DeviceTimes:
    ends = rows["end"]
    row_count = len(rows)
    last_end = ends[-1] if row_count else 0
    start, stop = np.searchsorted(all_marks["host_time"], [previous_end, last_end], side="right")
    marks = np.array(all_marks[start:stop])
    marks = marks[(marks["phase"] > NO_PHASE) & (marks["phase"] < len(PHASES)) & (marks["seconds"] >= 0)]
    row_of_mark = np.searchsorted(ends, marks["host_time"]).clip(max=row_count - 1)

    def sum_by_row_and_phase(values: Floats) -> Floats:
        cells = np.bincount(row_of_mark * len(PHASES) + marks["phase"], values, row_count * len(PHASES))
        return cells.astype(float).reshape(row_count, len(PHASES))

    # A row has the device's times only once the mark at its very end has been read.
    ends_a_row = marks["host_time"] == ends[row_of_mark]
    timed = np.zeros(row_count, bool)
    timed[row_of_mark[ends_a_row]] = True
    lag = np.zeros(row_count)
    lag[row_of_mark[ends_a_row]] = marks["lag"][ends_a_row]

    seconds = sum_by_row_and_phase(marks["seconds"])
    for number, phase in enumerate(PHASES):
        rows[phase][timed] = seconds[timed, number]
    busy = np.where(timed[:, None], sum_by_row_and_phase(busy_seconds(marks)), np.nan)
    return DeviceTimes(timed, lag, busy)
