"""Which points of a long series go to MLflow.

Windows depend only on the position in the series, so a point sent while the run trains is the
same point that is sent at its end, and MLflow keeps one.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from paceline.analysis.shape import Floats, Mask
from paceline.storage.recording.steps import Indices

EVERY_RATE, EVERY_STEP, EVERY_SAMPLE = 5000, 1000, 100
_WIDENING = 1.01
_CHART_POINTS = 300


class Point(NamedTuple):
    key: str
    value: float
    timestamp: int
    step: int


def window_edges(count: int, exact: int, widening: float = _WIDENING) -> Indices:
    """Edges of the whole windows within `count`: single steps at first, then ever wider."""
    edges = list(range(min(count, exact) + 1))
    while (edge := int(edges[-1] * widening) + 1) <= count:
        edges.append(edge)
    return np.array(edges)


class _Windows:
    """Consecutive stretches of a table's rows. Missing values are left out of each figure."""

    def __init__(self, table: pd.DataFrame, labels: Indices, rows: Mask | slice = slice(None)) -> None:
        self._table, self._rows = table, rows
        self._columns: dict[str, Floats] = {}
        labels = labels[rows]
        self._starts = np.flatnonzero(np.diff(labels, prepend=-1))
        self.sizes = np.diff(self._starts, append=len(labels))

    @classmethod
    def between(cls, table: pd.DataFrame, edges: Indices, first: int, *, final: bool) -> _Windows:
        position = first + np.arange(len(table))
        whole = position >= edges[np.searchsorted(edges, first).clip(max=len(edges) - 1)]
        if not final:
            whole &= position < edges[-1]
        return cls(table, np.searchsorted(edges, position, side="right"), whole)

    def _column(self, name: str) -> Floats:
        if name not in self._columns:
            self._columns[name] = self._table[name].to_numpy(float)[self._rows]
        return self._columns[name]

    def _known(self, name: str) -> Floats:
        counts = np.add.reduceat(~np.isnan(self._column(name)), self._starts, dtype=float)
        return np.where(counts > 0, counts, np.nan)

    def sum(self, name: str) -> Floats:
        sums = np.add.reduceat(np.where(np.isnan(values := self._column(name)), 0, values), self._starts)
        return np.where(np.isnan(self._known(name)), np.nan, sums)

    def mean(self, name: str) -> Floats:
        return self.sum(name) / self._known(name)

    def max(self, name: str) -> Floats:
        return np.fmax.reduceat(self._column(name), self._starts)

    @cached_property
    def _ends(self) -> list[tuple[int, int]]:
        timestamps, steps = (self._column(name)[self._starts + self.sizes - 1] for name in ("timestamp", "step"))
        return [(int(1000 * at), int(step)) for at, step in zip(timestamps.tolist(), steps.tolist(), strict=True)]

    def points(self, key: str, values: Floats) -> list[Point]:
        return [
            Point(key, value, *end) for value, end in zip(values.tolist(), self._ends, strict=True) if value == value
        ]


@np.errstate(divide="ignore", invalid="ignore")
def step_points(steps: pd.DataFrame, *, final: bool = True, of: int | None = None) -> list[Point]:
    """`steps` is a stretch of a recording's step table; `final` if it reaches the end of the run.

    `of` is the number of steps in the run, if that is known and this is a piece of it.
    """
    if steps.empty:
        return []
    first, count = int(steps["step"].iloc[0]), int(steps["step"].iloc[-1]) + 1
    windows = _Windows.between(steps, window_edges(count, EVERY_RATE), first, final=final)
    seconds = windows.sum("step_ms") / 1000
    if steps["samples"].notna().any():
        points = windows.points("rate", windows.sum("samples") / seconds)
    else:
        points = windows.points("steps_per_s", windows.sizes / seconds)
    windows = _Windows.between(steps, window_edges(count, EVERY_STEP), first, final=final)
    points += windows.points("step_ms", windows.mean("step_ms")) + windows.points("loss", windows.mean("loss"))
    if (final or of) and count > _CHART_POINTS:
        # Charts pick a few hundred points without averaging, which hides spikes. This series keeps them.
        windows = _Windows(steps, steps["step"].to_numpy() * _CHART_POINTS // (of or count))
        points += windows.points("step_ms_max", windows.max("step_ms"))
    return points


def hardware_points(hardware: pd.DataFrame, timestamps: Floats) -> list[Point]:
    if hardware.empty:
        return []
    edges = window_edges(len(hardware), EVERY_SAMPLE, 1.05)
    windows, points = _Windows.between(hardware.assign(timestamp=timestamps), edges, 0, final=True), []
    for column in hardware.columns.drop(["time", "step"]):
        # A bit mask has no mean.
        points += windows.points(
            f"system/{column}", (windows.max if column.endswith("reasons") else windows.mean)(column)
        )
        if len(hardware) > EVERY_SAMPLE and column in ("rss_bytes", "run_queue_cores", "steal_cores"):
            points += windows.points(f"system/{column}_max", windows.max(column))
    return points
