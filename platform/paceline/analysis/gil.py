"""Whether another thread keeps the GIL from the training's own."""

from dataclasses import dataclass

from paceline.analysis.evidence import Evidence
from paceline.analysis.profile import LineTime
from paceline.core.values import Location
from paceline.probe.instruments.threads import OwnCpuTime
from paceline.storage.recording.profile import Place

_PASSES = ("forward", "backward", "optimizer")


@dataclass(frozen=True)
class Holder:
    lines: dict[Location, float]  # with their shares of the time, most first
    running: float  # the share of the time in which the training's thread runs
    lost: float

    def stretches(self, entry: LineTime) -> bool:
        """Each of torch's calls gives the GIL up, and waits to get it back. Their time says nothing of them."""
        return entry.phase in _PASSES


def holder_in(evidence: Evidence) -> Holder | None:
    """Another thread is busy throughout, and the training's own mostly sleeps in the middle of its passes."""
    readings, phases = evidence.events(OwnCpuTime), evidence.verdict.phases
    # The GIL changes hands in streaks, which can pass for a decay, whose few fast steps then hold no sample.
    entries = evidence.account.rows if evidence.worsens else evidence.steady_lines
    busy: dict[Location, float] = {}
    for entry in entries:
        if entry.place == Place.THREAD and entry.where:
            busy[entry.where] = busy.get(entry.where, 0.0) + entry.share
    if len(readings) < 2 or sum(busy.values()) < 0.5:
        return None
    running = (readings[-1].cpu_seconds - readings[0].cpu_seconds) / (readings[-1].time - readings[0].time)
    lost = sum(phases[name] or 0 for name in _PASSES) - running
    return Holder(busy, running, lost) if lost >= 0.4 else None
