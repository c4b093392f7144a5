"""The picture of one step of a trace: what the host does, above what each of the GPU's streams does."""

from dataclasses import replace

import numpy as np
import pandas as pd

from paceline.analysis.trace.evidence import TraceEvidence
from paceline.analysis.trace.spans import Spans
from paceline.core.units import ms
from paceline.report.sections import Heading, Medium, Section, TimelineBar, TimelineSection
from paceline.storage.arrays import Floats

_COLUMNS = 900  # about one for each pixel of the page
_MAX_STREAMS = 6
_HEIGHT_LEVELS = 10  # with few heights, neighbouring bars merge and the page stays small
_ROUNDING_ERROR = 1e-3  # of a level


def of_a_usual_step(trace: TraceEvidence) -> list[Section]:
    """Draw the step of median length."""
    steps = trace.steps
    median = np.argsort(steps.ends - steps.starts)[len(steps.starts) // 2]
    edges = np.linspace(steps.starts[median], steps.ends[median], _COLUMNS + 1)
    host, work = _overlapping(trace.pieces, edges), _overlapping(trace.work, edges)
    tracks = [("host: phase", _bars(host, "phase", edges)), ("host: doing", _bars(host, "doing", edges))]
    busiest_streams = (work["end"] - work["start"]).groupby(work["stream"]).sum().nlargest(_MAX_STREAMS).index
    for number, stream in enumerate(busiest_streams, 1):
        tracks.append((f"GPU stream {number}", _bars(work[work["stream"] == stream], "activity", edges)))
    title = "A usual step" if steps.count else "The whole trace"
    remark = f"{ms((edges[-1] - edges[0]) / 1000)}; a bar's height is the share of that moment that it fills"
    return [Heading(title, remark, media=Medium.HTML), TimelineSection(tracks, _COLUMNS)]


def _overlapping(events: pd.DataFrame, edges: Floats) -> pd.DataFrame:
    return events[(events["end"] > edges[0]) & (events["start"] < edges[-1])]


def _bars(events: pd.DataFrame, name_column: str, edges: Floats) -> list[TimelineBar]:
    """A step can have a million events, so each column of the picture shows what fills most of it."""
    activities, shares = [], []
    for activity, own_events in events.groupby(name_column, observed=True):
        activities.append(str(activity))
        shares.append(Spans(own_events).within(edges[:-1], edges[1:]) / np.diff(edges))
    if not activities:
        return []
    busy = np.minimum(1, np.sum(shares, axis=0))
    heights = np.ceil(_HEIGHT_LEVELS * busy - _ROUNDING_ERROR) / _HEIGHT_LEVELS
    bars: list[TimelineBar] = []
    for column, largest in enumerate(np.argmax(shares, axis=0)):
        bar = TimelineBar(column, 1, activities[largest], float(heights[column]))
        if bars and _continues(bars[-1], bar):
            bars[-1] = replace(bars[-1], width=bars[-1].width + 1)
        elif bar.height:
            bars.append(bar)
    return bars


def _continues(last: TimelineBar, bar: TimelineBar) -> bool:
    return (last.activity, last.height, last.left + last.width) == (bar.activity, bar.height, bar.left)
