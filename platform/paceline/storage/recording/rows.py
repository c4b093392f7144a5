"""Read a process's rows into steps, a piece at a time, so that a run of any length fits in memory."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from paceline.probe.events import Losses, Source
from paceline.storage.recording import device_times
from paceline.storage.recording.device_times import DeviceTimes
from paceline.storage.recording.steps import ROW_TYPE, WAIT_TYPE, Rows, assemble

# A longer run is judged on a sample of about this many rows.
MOST_ROWS = 2_100_000
_PIECE_ROWS = 700_000
_STRETCH_STEPS = 1000
_LONGEST_BACKLOG_SECONDS = 120
WORK = ("samples", "elements")


class Since(NamedTuple):
    """A step, and the row with which it begins."""

    row: int = 0
    step: int = 0


def count_rows(process: Path | None) -> int:
    path = process / "rows.bin" if process else None
    return path.stat().st_size // ROW_TYPE.itemsize if path and path.exists() else 0


def read_rows(process: Path | None, skip: int = 0, most: int = MOST_ROWS) -> Rows:
    """Up to the first damaged one."""
    count = min(count_rows(process) - skip, most)
    if process is None or count <= 0:
        return np.empty(0, ROW_TYPE)
    rows = np.fromfile(process / "rows.bin", ROW_TYPE, count, offset=skip * ROW_TYPE.itemsize)
    damaged = np.flatnonzero(~(rows["end"] > 0) | (rows["kind"] < 0) | (rows["kind"] > 2) | (rows["source"] < 0))
    return rows[: damaged[0]] if len(damaged) else rows


def early_work(process: Path) -> list[float]:
    """The means of `WORK` in its first rows, by which the ranks of a job are weighed."""
    rows = read_rows(process, most=_STRETCH_STEPS)
    known = (rows[name][~np.isnan(rows[name])] for name in WORK)
    return [float(one.mean(dtype=float)) if len(one) else np.nan for one in known]


def read_waits(process: Path | None) -> Rows:
    path = process / "waits.bin" if process else None
    if path is None or not path.exists():
        return np.empty(0, WAIT_TYPE)
    return np.fromfile(path, WAIT_TYPE, path.stat().st_size // WAIT_TYPE.itemsize)


def are_damaged(process: Path) -> bool:
    whole = count_rows(process)
    first = 0 if whole <= MOST_ROWS else whole - 1000  # the end is where a full disk or a crash leaves its mark
    cut = whole > 0 and (process / "rows.bin").stat().st_size % ROW_TYPE.itemsize > 0
    return cut or len(read_rows(process, first)) < whole - first


def read_timed_rows(process: Path | None, skip: int, most: int = MOST_ROWS) -> tuple[Rows, DeviceTimes | None]:
    """As `read_rows`, but with the device's times if the training is on a GPU."""
    rows = read_rows(process, skip, most)
    earlier_end = read_rows(process, skip - 1, 1)["end"].max(initial=0.0) if skip else 0.0
    return rows, device_times.apply(process, rows, skip, float(earlier_end))


def read_settled_rows(process: Path | None, skip: int) -> tuple[Rows, DeviceTimes | None]:
    """Of a training that is still going: less the latest rows, for which a GPU has yet to give its times."""
    rows, device = read_timed_rows(process, skip)
    if device is not None and len(rows):
        timed = np.flatnonzero(device.timed)
        count = timed[-1] + 1 if len(timed) else 0
        # Rows that have waited this long never will get any: the training has left the GPU.
        if count == len(rows) or rows["end"][-1] - rows["end"][count] < _LONGEST_BACKLOG_SECONDS:
            return rows[:count], device
    return rows, device


def pieces(
    process: Path | None, sources: Mapping[int, Source], losses: Sequence[Losses], since: Since
) -> Iterator[pd.DataFrame]:
    """The steps in order, indexed by their numbers. There is always one piece, and for most runs only one."""
    size = MOST_ROWS if count_rows(process) - since.row <= MOST_ROWS else _PIECE_ROWS
    (first, number), training = since, 0
    while True:
        rows, device = read_timed_rows(process, first, size)
        for event in losses:
            late = np.array(event.rows) - first
            inside = (late >= 0) & (late < len(rows))
            rows["loss"][late[inside]] = np.array(event.values)[inside]
        steps = assemble(rows, sources, device)
        steps.index += number
        steps["training"] += training
        if first + len(rows) >= count_rows(process) or len(rows) < size or len(steps) < 2:
            yield steps
            return
        # The piece's last step may lack rows, so it is read again with the next.
        first, number, training = first + int(steps["rows"].iloc[-2]), steps.index[-1], steps["training"].iloc[-1]
        yield steps[:-1]


def thinned(piece: pd.DataFrame, one_in: int) -> pd.DataFrame:
    """Whole stretches, so that short patterns survive: the first, the last, and a fair share of slow and fast."""
    window = np.arange(len(piece)) // _STRETCH_STEPS
    by_time = np.argsort(np.bincount(window, piece["seconds"]), kind="stable")
    start = np.random.default_rng(int(piece.index[0])).integers(one_in)
    return piece[np.isin(window, [0, *by_time[start::one_in], window[-1]])]
