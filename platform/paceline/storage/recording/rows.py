"""Read a process's rows.bin into steps, a piece at a time, so that a run of any length fits in memory."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from paceline.probe.events import Losses, Source
from paceline.probe.stream import MANUAL, PASS, UPDATE
from paceline.storage.arrays import Rows
from paceline.storage.recording import device_times
from paceline.storage.recording.device_times import DeviceTimes
from paceline.storage.recording.steps import ROW_TYPE, WAIT_TYPE, assemble

MAX_ROWS = 2_100_000  # a longer run is judged on a sample of about this many rows, which bounds the memory
_PIECE_ROWS = 700_000  # such a run is read this many rows at a time
_WINDOW_STEPS = 1000  # it is sampled in windows this long, so that short patterns survive
_EARLY_ROWS = 1000  # enough to show a rank's usual batch
_TAIL_ROWS = 1000  # of a very long run, these last rows are checked for damage
_LONGEST_BACKLOG_SECONDS = 120  # a row that has waited this long for the GPU's times will never get them
_ROW_KINDS = (PASS, UPDATE, MANUAL)
WORK_COLUMNS = ("samples", "elements")


class Since(NamedTuple):
    """A point from which a recording is read: the number of a step, and that of its first row."""

    row: int = 0
    step: int = 0


def count_rows(process: Path | None) -> int:
    if process is None or not (process / "rows.bin").exists():
        return 0
    return (process / "rows.bin").stat().st_size // ROW_TYPE.itemsize


def read_rows(process: Path | None, skip: int = 0, most: int = MAX_ROWS) -> Rows:
    """Read at most `most` rows after the first `skip`, and stop at the first damaged one."""
    count = min(count_rows(process) - skip, most)
    if process is None or count <= 0:
        return np.empty(0, ROW_TYPE)
    rows = np.fromfile(process / "rows.bin", ROW_TYPE, count, offset=skip * ROW_TYPE.itemsize)
    has_known_kind = (rows["kind"] >= min(_ROW_KINDS)) & (rows["kind"] <= max(_ROW_KINDS))
    is_valid = (rows["end"] > 0) & has_known_kind & (rows["source"] >= 0)
    damaged = np.flatnonzero(~is_valid)
    return rows[: damaged[0]] if len(damaged) else rows


def early_work(process: Path) -> list[float]:
    """Average each of `WORK_COLUMNS` over the first rows. The ranks of a job are weighed by these means."""
    rows = read_rows(process, most=_EARLY_ROWS)
    means = []
    for name in WORK_COLUMNS:
        measured = rows[name][~np.isnan(rows[name])]
        means.append(float(measured.mean(dtype=float)) if len(measured) else np.nan)
    return means


def read_waits(process: Path | None) -> Rows:
    """Read waits.bin: the time that a rank spent in each collective, in each step."""
    if process is None or not (process / "waits.bin").exists():
        return np.empty(0, WAIT_TYPE)
    path = process / "waits.bin"
    return np.fromfile(path, WAIT_TYPE, path.stat().st_size // WAIT_TYPE.itemsize)


def are_damaged(process: Path) -> bool:
    """Whether rows.bin ends in the middle of a row, or holds one that makes no sense."""
    count = count_rows(process)
    if count > 0 and (process / "rows.bin").stat().st_size % ROW_TYPE.itemsize > 0:
        return True
    first = 0 if count <= MAX_ROWS else count - _TAIL_ROWS  # a full disk or a crash damages the end
    return len(read_rows(process, first)) < count - first


def read_timed_rows(process: Path | None, skip: int, most: int = MAX_ROWS) -> tuple[Rows, DeviceTimes | None]:
    """Read rows as `read_rows` does, but with the device's times if the training is on a GPU."""
    rows = read_rows(process, skip, most)
    previous_end = 0.0
    if skip:
        previous_end = float(read_rows(process, skip - 1, 1)["end"].max(initial=0.0))
    return rows, device_times.apply(process, rows, skip, previous_end)


def read_settled_rows(process: Path | None, skip: int) -> tuple[Rows, DeviceTimes | None]:
    """Read the rows of a running training, less the latest, for which the GPU has yet to give its times."""
    rows, device = read_timed_rows(process, skip)
    if device is None or not len(rows):
        return rows, device
    timed = np.flatnonzero(device.timed)
    settled = timed[-1] + 1 if len(timed) else 0
    if settled == len(rows) or rows["end"][-1] - rows["end"][settled] < _LONGEST_BACKLOG_SECONDS:
        return rows[:settled], device
    return rows, device  # the training has left the GPU


def pieces(
    process: Path | None, sources: Mapping[int, Source], losses: Sequence[Losses], since: Since
) -> Iterator[pd.DataFrame]:
    """Yield the steps in order, indexed by their numbers. There is always one piece, and for most runs only one."""
    piece_rows = MAX_ROWS if count_rows(process) - since.row <= MAX_ROWS else _PIECE_ROWS
    first_row, first_step = since
    first_training = 0
    while True:
        rows, device = read_timed_rows(process, first_row, piece_rows)
        _add_late_losses(rows, first_row, losses)
        steps = assemble(rows, sources, device)
        steps.index += first_step
        steps["training"] += first_training
        is_last = first_row + len(rows) >= count_rows(process) or len(rows) < piece_rows
        if is_last or len(steps) <= 1:
            yield steps
            return
        # The piece's last step may lack rows, so it is read again with the next.
        first_row += int(steps["rows"].iloc[-2])
        first_step = steps.index[-1]
        first_training = steps["training"].iloc[-1]
        yield steps[:-1]


def _add_late_losses(rows: Rows, first_row: int, losses: Sequence[Losses]) -> None:
    """Put in the losses that the probe read only after it had written their rows."""
    for event in losses:
        positions = np.array(event.rows) - first_row
        inside = (positions >= 0) & (positions < len(rows))
        rows["loss"][positions[inside]] = np.array(event.values)[inside]


def sample_windows(piece: pd.DataFrame, one_in: int) -> pd.DataFrame:
    """Keep whole windows of steps: the first, the last, and one in `one_in` of the rest, from slow and fast alike."""
    window_of_step = np.arange(len(piece)) // _WINDOW_STEPS
    windows_by_time = np.argsort(np.bincount(window_of_step, piece["seconds"]), kind="stable")
    offset = np.random.default_rng(int(piece.index[0])).integers(one_in)
    kept_windows = [0, *windows_by_time[offset::one_in], window_of_step[-1]]
    return piece[np.isin(window_of_step, kept_windows)]
