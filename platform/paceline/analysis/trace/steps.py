"""The steps of a timeline, and the window that all its figures are of."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from paceline.analysis.trace.spans import named
from paceline.storage.arrays import Floats
from paceline.storage.recording.timeline import Timeline

MARKER = r"^ProfilerStep#"
_CUT_OFF_SHARE = 0.5  # a last step with under this much of the others' time and operators was cut off


@dataclass(frozen=True, kw_only=True, eq=False)
class Steps:
    """When a trace's steps start and end, in microseconds."""

    starts: Floats  # of the whole ones; or of the whole trace, if it has none
    ends: Floats
    count: int
    thread: int  # that runs the training loop
    cut_off: bool = False
    by_updates: bool = False  # there were no markers

    @property
    def length(self) -> float:
        return float((self.ends - self.starts).sum())


def steps_of(timeline: Timeline) -> Steps:
    return _by_markers(timeline.operators) or _by_updates(timeline.operators) or _whole_trace(timeline)


def _by_markers(operators: pd.DataFrame) -> Steps | None:
    markers = operators[named(operators, MARKER)]
    markers = markers[markers["end"] > markers["start"]]
    if markers.empty:
        return None
    thread = int(markers["thread"].mode()[0])
    markers = markers[markers["thread"] == thread]
    starts = markers["start"].to_numpy()
    ends = np.minimum(markers["end"].to_numpy(), np.append(starts[1:], np.inf))
    operator_counts = np.searchsorted(operators["start"], ends) - np.searchsorted(operators["start"], starts)
    cut_off = len(starts) > 1 and _last_is_small(ends - starts) and _last_is_small(operator_counts)
    whole = len(starts) - 1 if cut_off else len(starts)
    return Steps(starts=starts[:whole], ends=ends[:whole], count=len(starts), thread=thread, cut_off=cut_off)


def _last_is_small(sizes: Floats) -> bool:
    return bool(sizes[-1] < _CUT_OFF_SHARE * sizes[:-1].min())


def _by_updates(operators: pd.DataFrame) -> Steps | None:
    """Take a step to run from one update of the first optimizer to its next."""
    updates = operators[named(operators, r"^Optimizer\.step#")]
    if updates.empty:
        return None
    first = updates.iloc[0]
    ends = np.unique(updates["end"][(updates["name"] == first["name"]) & (updates["thread"] == first["thread"])])
    if len(ends) <= 1:
        return None
    return Steps(starts=ends[:-1], ends=ends[1:], count=len(ends) - 1, thread=int(first["thread"]), by_updates=True)


def _whole_trace(timeline: Timeline) -> Steps:
    tables = [table for table in (timeline.operators, timeline.work) if len(table)]
    start = min(table["start"].min() for table in tables)
    end = max(table["end"].max() for table in tables)
    on_host = timeline.operators if len(timeline.operators) else timeline.calls
    thread = int(on_host["thread"].iloc[0]) if len(on_host) else -1
    return Steps(starts=np.array([start]), ends=np.array([end]), count=0, thread=thread)
