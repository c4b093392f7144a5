"""Which points of a long series go to MLflow.

Windows depend only on the position in the series, so a point sent while the run trains is the
same point that is sent at its end, and MLflow keeps one.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from paceline.analysis.shape import Floats
from paceline.analysis.steps import Indices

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


def _windows(table: pd.DataFrame, edges: Indices, first: int, *, final: bool) -> pd.core.groupby.DataFrameGroupBy:
    position = first + np.arange(len(table))
    whole = position >= edges[np.searchsorted(edges, first).clip(max=len(edges) - 1)]
    if not final:
        whole &= position < edges[-1]
    return table[whole].groupby(np.searchsorted(edges, position[whole], side="right"))


def _points(key: str, values: pd.Series, last: pd.DataFrame) -> list[Point]:
    rows = zip(values, last["timestamp"], last["step"], strict=True)
    return [Point(key, float(value), int(1000 * at), int(step)) for value, at, step in rows if value == value]


def step_points(steps: pd.DataFrame, *, final: bool = True, of: int | None = None) -> list[Point]:
    """`steps` is a stretch of a recording's step table; `final` if it reaches the end of the run.

    `of` is the number of steps in the run, if that is known and this is a piece of it.
    """
    if steps.empty:
        return []
    first, count = int(steps["step"].iloc[0]), int(steps["step"].iloc[-1]) + 1
    windows = _windows(steps, window_edges(count, EVERY_RATE), first, final=final)
    last, seconds = windows[["timestamp", "step"]].last(), windows["step_ms"].sum() / 1000
    if steps["samples"].notna().any():
        points = _points("rate", windows["samples"].sum(min_count=1) / seconds, last)
    else:
        points = _points("steps_per_s", windows.size() / seconds, last)
    windows = _windows(steps, window_edges(count, EVERY_STEP), first, final=final)
    last = windows[["timestamp", "step"]].last()
    points += _points("step_ms", windows["step_ms"].mean(), last) + _points("loss", windows["loss"].mean(), last)
    if (final or of) and count > _CHART_POINTS:
        # Charts pick a few hundred points without averaging, which hides spikes. This series keeps them.
        windows = steps.groupby(steps["step"].to_numpy() * _CHART_POINTS // (of or count))
        points += _points("step_ms_max", windows["step_ms"].max(), windows[["timestamp", "step"]].last())
    return points


def hardware_points(hardware: pd.DataFrame, timestamps: Floats) -> list[Point]:
    table = hardware.drop(columns="time").dropna(axis=1, how="all").assign(timestamp=timestamps)
    if table.empty:
        return []
    windows = _windows(table, window_edges(len(table), EVERY_SAMPLE, 1.05), 0, final=True)
    last, means, peaks = windows[["timestamp", "step"]].last(), windows.mean(), windows.max()
    points = []
    for column in table.columns.drop(["timestamp", "step"]):
        # A bit mask has no mean.
        points += _points(f"system/{column}", (peaks if column.endswith("reasons") else means)[column], last)
        if len(table) > EVERY_SAMPLE and column in ("rss_bytes", "run_queue_cores", "steal_cores"):
            points += _points(f"system/{column}_max", peaks[column], last)
    return points
