"""Find a thread that keeps the GIL from the training's own, in a recording."""

from collections import defaultdict
from dataclasses import dataclass

from paceline.analysis.account.background import running_share
from paceline.analysis.concurrency import lost_to_gil
from paceline.analysis.evidence import Evidence
from paceline.analysis.profile import LineTime
from paceline.core.values import Location
from paceline.storage.recording.profile import Place

_PASSES = ("forward", "backward", "optimizer")


@dataclass(frozen=True)
class GilHolder:
    """The other thread's statements, and what they cost the training."""

    lines: dict[Location, float]  # with their shares of the time, most first
    running: float  # the share of the time in which the training's thread runs
    lost: float

    def stretches(self, entry: LineTime) -> bool:
        """Whether the GIL explains a line's time: each of torch's calls gives it up, and waits to get it back."""
        return entry.phase in _PASSES


def gil_holder_in(evidence: Evidence) -> GilHolder | None:
    """Return the holder if another thread is busy throughout, and the training's mostly sleeps within its passes."""
    running = running_share(evidence.recording)
    if running is None:
        return None
    # The GIL changes hands in streaks, which can pass for a decay, whose few fast steps then hold no sample.
    entries = evidence.account.rows if evidence.worsens else evidence.steady_lines
    lines: dict[Location, float] = defaultdict(float)
    for entry in entries:
        if entry.place == Place.THREAD and entry.where:
            lines[entry.where] += entry.share
    in_passes = sum(evidence.verdict.phases[name] or 0 for name in _PASSES)
    lost = lost_to_gil(others_busy=sum(lines.values()), runnable=in_passes, running=running)
    return None if lost is None else GilHolder(dict(lines), running, lost)
