"""Put the steps of a training on a GPU on the device's clock, from the marks that the probe has queued.

A mark ends a span of one phase. The device cannot have idled while the span's last kernels were pending, that is,
between the host's reaching the mark and its own. For the rest of the span it is not known whether it worked.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from paceline.probe.stream import BACKWARD, EVALUATION, FORWARD, MARK_FIELDS, NO_PHASE, OPTIMIZER, PHASES, STAMPED

MARK_TYPE = np.dtype([(name, "<" + code) for name, code in MARK_FIELDS])
# device.bin, of format versions 1 and 2. It has a line for most rows: their phases, and how long the GPU was busy.
_OLD_ROW_TYPE = np.dtype([("row", "<q"), *((phase, "<f") for phase in PHASES), ("busy", "<f")])
BUSY_COLUMNS = tuple(f"gpu_busy_{phase}" for phase in PHASES)

# In these the host launches kernels throughout. If it ends this far ahead, the device never had to wait for it.
_LAUNCHING_PHASES = (FORWARD, BACKWARD, OPTIMIZER, EVALUATION)
_CLEAR_LEAD = 0.2  # of the span

Table = NDArray[Any]


class DeviceTimes(NamedTuple):
    """For each row."""

    timed: NDArray[np.bool_]  # whether its times are the device's
    lag: NDArray[np.float64]  # how much later than the host the device finished it
    busy: NDArray[np.float64]  # by phase


def _mapped(path: Path, kind: np.dtype[Any]) -> Table:
    count = path.stat().st_size // kind.itemsize if path.exists() else 0
    return np.memmap(path, kind, "r", shape=count) if count else np.empty(0, kind)


def read_marks(process: Path | None) -> Table:
    return _mapped(process / "marks.bin", MARK_TYPE) if process else np.empty(0, MARK_TYPE)


def busy_seconds(marks: Table) -> NDArray[np.float64]:
    """An estimate for each span, which errs towards an idle device."""
    seconds = marks["seconds"].astype(float)
    pending = np.minimum(marks["lag"], seconds)
    kept_busy = np.isin(marks["phase"], _LAUNCHING_PHASES) & (pending >= _CLEAR_LEAD * seconds)
    return np.where(kept_busy, seconds, pending)


def apply(process: Path | None, rows: Table, first_row: int, earlier_end: float) -> DeviceTimes | None:
    """Give the rows the device's times where it has them. None if it has none at all.

    `first_row` is the number of the first, and `earlier_end` the host's time at the end of the row before it.
    """
    if process is None:
        return None
    if len(marks := read_marks(process)):
        return _from_marks(rows, marks, earlier_end)
    if len(old_rows := _mapped(process / "device.bin", _OLD_ROW_TYPE)):
        return _from_old_rows(rows, old_rows, first_row)
    return None


def _from_marks(rows: Table, marks: Table, earlier_end: float) -> DeviceTimes:
    ends, count = rows["end"], len(rows)
    start, stop = np.searchsorted(marks["host_time"], [earlier_end, ends[-1] if count else 0], side="right")
    marks = np.array(marks[start:stop])
    marks = marks[(marks["phase"] > NO_PHASE) & (marks["phase"] < len(PHASES)) & (marks["seconds"] >= 0)]
    row = np.searchsorted(ends, marks["host_time"]).clip(max=count - 1)

    def by_phase(values: Table) -> NDArray[np.float64]:
        cells = np.bincount(row * len(PHASES) + marks["phase"], values, count * len(PHASES))
        return cells.astype(float).reshape(count, len(PHASES))

    closing = marks["host_time"] == ends[row]
    timed, lag = np.zeros(count, bool), np.zeros(count)
    timed[row[closing]] = True
    lag[row[closing]] = marks["lag"][closing]
    seconds = by_phase(marks["seconds"])
    for number, phase in enumerate(PHASES):
        rows[phase][timed] = seconds[timed, number]
    return DeviceTimes(timed, lag, np.where(timed[:, None], by_phase(busy_seconds(marks)), np.nan))


def _from_old_rows(rows: Table, old_rows: Table, first_row: int) -> DeviceTimes:
    start, stop = np.searchsorted(old_rows["row"], [first_row, first_row + len(rows)])
    old_rows = np.array(old_rows[start:stop])
    old_rows = old_rows[(old_rows["row"] >= first_row) & (old_rows["row"] < first_row + len(rows))]
    # These lines did not tell the loading for an evaluation from the loading for training.
    own = rows[old_rows["row"] - first_row]
    old_rows = old_rows[(own["evaluation"] == 0) & (own["loader"] != STAMPED)]
    row = old_rows["row"] - first_row
    seconds = np.column_stack([old_rows[phase] for phase in PHASES]).astype(float)
    timed, busy = np.zeros(len(rows), bool), np.full((len(rows), len(PHASES)), np.nan)
    timed[row] = True
    busy[row] = seconds * (old_rows["busy"] / np.maximum(seconds.sum(axis=1), 1e-12))[:, None]
    for phase in PHASES:
        rows[phase][row] = old_rows[phase]
    return DeviceTimes(timed, np.zeros(len(rows)), busy)
