"""Reduce a long series to the points that go to MLflow: every value at first, then windows that grow ever wider.

Windows depend only on the position in the series, so a point sent while the run trains is the
same point that is sent at its end, and MLflow keeps one.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from paceline.storage.arrays import Floats, Mask
from paceline.storage.recording.steps import Indices

# MLflow takes only a few thousand points a second. These many values at the start of a series get a point each.
EXACT_RATE_STEPS = 5000
_EXACT_OTHER_STEPS = 1000
_EXACT_HARDWARE_SAMPLES = 100
# After those, each window ends this many times as far into the series as the one before.
_STEP_WIDENING = 1.01
_HARDWARE_WIDENING = 1.05
_CHART_POINTS = 300  # about as many as a chart of MLflow's picks
_SPIKY_HARDWARE = ("rss_bytes", "run_queue_cores", "steal_cores")  # a mean would hide their peaks


class Point(NamedTuple):
    """One value of a metric, with the fields of MLflow's `Metric`."""

    key: str
    value: float
    timestamp: int  # Unix time in milliseconds
    step: int


def window_edges(count: int, exact: int, widening: float = _STEP_WIDENING) -> Indices:
    """List the edges of the whole windows within `count` values. The first `exact` windows hold one value each."""
    edges = list(range(min(count, exact) + 1))
    while (edge := int(edges[-1] * widening) + 1) <= count:
        edges.append(edge)
    return np.array(edges)


class _Windows:
    """Groups of consecutive rows of a table that share a label. Missing values are left out of each figure."""

    def __init__(self, table: pd.DataFrame, labels: Indices, rows: Mask | slice = slice(None)) -> None:
        self._table = table
        self._rows = rows
        self._columns: dict[str, Floats] = {}
        labels = labels[rows]
        self._starts = np.flatnonzero(np.diff(labels, prepend=-1))
        self.sizes = np.diff(self._starts, append=len(labels))

    @classmethod
    def between(cls, table: pd.DataFrame, edges: Indices, first: int, *, final: bool) -> _Windows:
        """Group a table that begins at position `first` of its series.

        A window that began before the table is left out, and so is the unfinished last one, unless it is `final`.
        """
        positions = first + np.arange(len(table))
        first_edge = edges[np.searchsorted(edges, first).clip(max=len(edges) - 1)]
        in_whole_window = positions >= first_edge
        if not final:
            in_whole_window &= positions < edges[-1]
        return cls(table, np.searchsorted(edges, positions, side="right"), in_whole_window)

    def sum(self, name: str) -> Floats:
        values = self._column(name)
        sums = np.add.reduceat(np.where(np.isnan(values), 0, values), self._starts)
        return np.where(self._count_measured(name) > 0, sums, np.nan)

    def mean(self, name: str) -> Floats:
        return self.sum(name) / np.maximum(self._count_measured(name), 1)

    def max(self, name: str) -> Floats:
        return np.fmax.reduceat(self._column(name), self._starts)

    def points(self, key: str, values: Floats) -> list[Point]:
        """Make a point of each window's value, at the window's last row."""
        points = []
        for value, (timestamp, step) in zip(values.tolist(), self._last_rows, strict=True):
            if not math.isnan(value):
                points.append(Point(key, value, timestamp, step))
        return points

    def _column(self, name: str) -> Floats:
        if name not in self._columns:
            self._columns[name] = self._table[name].to_numpy(float)[self._rows]
        return self._columns[name]

    def _count_measured(self, name: str) -> Floats:
        return np.add.reduceat(~np.isnan(self._column(name)), self._starts, dtype=float)

    @cached_property
    def _last_rows(self) -> list[tuple[int, int]]:
        """The timestamp in milliseconds, and the step, at the end of each window."""
        last = self._starts + self.sizes - 1
        timestamps = self._column("timestamp")[last].tolist()
        steps = self._column("step")[last].tolist()
        return [(int(1000 * timestamp), int(step)) for timestamp, step in zip(timestamps, steps, strict=True)]


@np.errstate(divide="ignore", invalid="ignore")
def step_points(steps: pd.DataFrame, *, final: bool = True, steps_in_run: int | None = None) -> list[Point]:
    """Make the points for a piece of a recording's step table. It is `final` if it reaches the end of the run.

    Give `steps_in_run` if the run has ended and this is only a piece of it.
    """
    if steps.empty:
        return []
    first = int(steps["step"].iloc[0])
    count = int(steps["step"].iloc[-1]) + 1

    windows = _Windows.between(steps, window_edges(count, EXACT_RATE_STEPS), first, final=final)
    seconds = windows.sum("step_ms") / 1000
    if steps["samples"].notna().any():
        points = windows.points("rate", windows.sum("samples") / seconds)
    else:
        points = windows.points("steps_per_s", windows.sizes / seconds)

    windows = _Windows.between(steps, window_edges(count, _EXACT_OTHER_STEPS), first, final=final)
    points += windows.points("step_ms", windows.mean("step_ms"))
    points += windows.points("loss", windows.mean("loss"))

    if (final or steps_in_run) and count > _CHART_POINTS:
        # Charts pick a few hundred points without averaging, which hides spikes. This series keeps them.
        windows = _Windows(steps, steps["step"].to_numpy() * _CHART_POINTS // (steps_in_run or count))
        points += windows.points("step_ms_max", windows.max("step_ms"))
    return points


def hardware_points(hardware: pd.DataFrame, timestamps: Floats) -> list[Point]:
    """Make the points for a recording's hardware samples. MLflow shows keys under `system/` as system metrics."""
    if hardware.empty:
        return []
    edges = window_edges(len(hardware), _EXACT_HARDWARE_SAMPLES, _HARDWARE_WIDENING)
    windows = _Windows.between(hardware.assign(timestamp=timestamps), edges, 0, final=True)
    points = []
    for column in hardware.columns.drop(["time", "step"]):
        is_bit_mask = column.endswith("reasons")  # which has no mean
        values = windows.max(column) if is_bit_mask else windows.mean(column)
        points += windows.points(f"system/{column}", values)
        if len(hardware) > _EXACT_HARDWARE_SAMPLES and column in _SPIKY_HARDWARE:
            points += windows.points(f"system/{column}_max", windows.max(column))
    return points
