"""Arithmetic on tables of events that have a `start` and an `end`."""

from __future__ import annotations

import re

import numpy as np
import numpy.typing as npt
import pandas as pd

from paceline.analysis.arrays import Positions
from paceline.storage.arrays import Floats, Mask


def latest_end_before(table: pd.DataFrame) -> Floats:
    """For each event, the latest end among those before it."""
    return np.maximum.accumulate(np.append(-np.inf, table["end"].to_numpy()))[:-1]


def named(table: pd.DataFrame, pattern: str) -> Mask:
    """Mark the events whose name matches. Each distinct name is searched only once."""
    names, search = table["name"].array, re.compile(pattern).search
    assert isinstance(names, pd.Categorical)
    found = np.array([search(name) is not None for name in names.categories.tolist()], bool)
    return np.asarray(found[names.codes])


class Spans:
    """The time in which any of these events runs."""

    def __init__(self, table: pd.DataFrame) -> None:
        order = np.argsort(table["start"].to_numpy(), kind="stable")
        starts = table["start"].to_numpy()[order]
        ends = np.maximum.accumulate(table["end"].to_numpy()[order])
        # Overlapping events are joined, so a span starts only where all earlier events have ended.
        first = starts > np.append(-np.inf, ends)[:-1]
        self.starts, self.ends = starts[first], ends[np.roll(first, -1)]
        self._before = np.append(0.0, np.cumsum(self.ends - self.starts))

    def _until(self, times: npt.ArrayLike) -> Floats:
        """The covered time up to each moment."""
        begun = np.searchsorted(self.starts, times, side="right")
        return np.asarray(self._before[begun] - np.maximum(0, np.append(-np.inf, self.ends)[begun] - times))

    def within(self, starts: npt.ArrayLike, ends: npt.ArrayLike) -> Floats:
        """The covered time in each of these intervals."""
        return self._until(ends) - self._until(starts)

    def holds(self, times: Floats) -> Mask:
        """Whether each moment is covered."""
        return np.append(-np.inf, self.ends)[np.searchsorted(self.starts, times, side="right")] > times


class Innermost:
    """Which of one thread's events began last, among those that run at a moment."""

    def __init__(self, table: pd.DataFrame) -> None:
        times, rows = [-np.inf], [-1]  # each moment at which the innermost event changes, and the new one
        running: list[tuple[float, int]] = []  # a stack of (end, row)
        events = zip(table.index.tolist(), table["start"].tolist(), table["end"].tolist(), strict=True)
        for row, start, end in (*events, (-1, np.inf, np.inf)):
            while running and running[-1][0] <= start:
                ended, _ = running.pop()
                times.append(max(times[-1], ended))
                rows.append(running[-1][1] if running else -1)
            running.append((end, row))
            times.append(start)
            rows.append(row)
        self.times, self._rows = np.array(times), np.array(rows)

    def at(self, times: Floats) -> Positions:
        """Labels of the table's rows, and -1 where none runs."""
        return self._rows[np.searchsorted(self.times, times, side="right") - 1]
