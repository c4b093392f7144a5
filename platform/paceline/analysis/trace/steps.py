"""The steps of a timeline, and the window that all its figures are of."""

from dataclasses import dataclass

import numpy as np

from paceline.analysis.trace.spans import Times, named
from paceline.storage.recording.timeline import Timeline

MARKER = r"^ProfilerStep#"
_STUB = 0.5  # a last step with under this much of the others' time and operators was cut off


@dataclass(frozen=True, kw_only=True, eq=False)
class Steps:
    starts: Times  # of the whole ones; or of the whole trace, if it has none
    ends: Times
    count: int
    thread: int  # that runs the training loop
    cut_off: bool = False
    by_updates: bool = False  # there were no markers

    @property
    def length(self) -> float:
        return float((self.ends - self.starts).sum())


def steps_of(timeline: Timeline) -> Steps:
    operators = timeline.operators
    markers, updates = (operators[named(operators, pattern)] for pattern in (MARKER, r"^Optimizer\.step#"))
    if len(markers := markers[markers["end"] > markers["start"]]):
        thread = int(markers["thread"].mode()[0])
        starts, ends = (markers[name][markers["thread"] == thread].to_numpy() for name in ("start", "end"))
        ends = np.minimum(ends, np.append(starts[1:], np.inf))
        sizes = ends - starts, np.diff(np.searchsorted(operators["start"], [starts, ends]), axis=0)[0]
        cut = len(starts) > 1 and all(one[-1] < _STUB * one[:-1].min() for one in sizes)
        whole = len(starts) - cut
        return Steps(starts=starts[:whole], ends=ends[:whole], count=len(starts), thread=thread, cut_off=cut)
    if len(updates):
        first = updates.iloc[0]
        ends = np.unique(updates["end"][(updates["name"] == first["name"]) & (updates["thread"] == first["thread"])])
        if len(ends) > 1:
            thread = int(first["thread"])
            return Steps(starts=ends[:-1], ends=ends[1:], count=len(ends) - 1, thread=thread, by_updates=True)
    tables = [one for one in (operators, timeline.work) if len(one)]
    start, end = min(one["start"].min() for one in tables), max(one["end"].max() for one in tables)
    host = operators if len(operators) else timeline.calls
    thread = int(host["thread"].iloc[0]) if len(host) else -1
    return Steps(starts=np.array([start]), ends=np.array([end]), count=0, thread=thread)
