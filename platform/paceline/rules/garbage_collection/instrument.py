"""The pauses of Python's cycle collector, and the lines that ask for them."""

import collections
import functools
import gc
import itertools
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from paceline.core.patching import wrap
from paceline.core.values import Location
from paceline.probe import frames
from paceline.probe.events import Reading, clock
from paceline.probe.plugins import Instrument

_OLDEST = 2  # generation
_LEAST_PAUSE_SECONDS = 0.001  # less than this since the last reading is not worth an event
_MOST_NOTES = 50_000  # nothing reads them before the first step


class Pauses(NamedTuple):
    """The collections at one line: those that the script asked for, or those that started by themselves."""

    explicit: bool
    site: Location | None
    times: float
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Collections(Reading):
    """The collector's pauses since the last reading."""

    kind = "garbage_collection"
    pauses: tuple[Pauses, ...]


def _noting(notes: collections.deque[Any], *sources: Callable[[], object]) -> property:
    """A property whose reading appends what the sources give. If they are written in C, no line of Python runs."""
    endless_values = [iter(source, ...) for source in sources]
    return property(functools.partial(next, map(notes.append, zip(*endless_values, strict=False))))


class Collector(Instrument):
    """Times each collection.

    Python drops what a collector's callback raises, and a signal that came during the pause would be handled there.
    So that no Ctrl-C, exit or timeout is lost, the callback holds no Python.
    """

    name = "collector"

    paused_seconds = 0.0
    _site: frames.Place | None = None  # of the collection that is under way

    def install(self) -> None:
        self._notes: collections.deque[Any] = collections.deque(maxlen=_MOST_NOTES)
        state = functools.partial(operator.attrgetter("_site", "probe.training", "probe.busy"), self)
        start = _noting(self._notes, clock, gc.get_count, gc.get_threshold, gc.isenabled, state)
        phases = type("Phases", (), {"start": start, "stop": _noting(self._notes, clock)})()
        if self.probe.spec.inspect:  # a trial can take the risk
            gc.callbacks.append(self.guarded(self._place_full_collection))
        gc.callbacks.append(functools.partial(getattr, phases))

        @wrap(gc, "collect")
        def _(collect: Any) -> Any:
            def placed(*args: Any, **kwargs: Any) -> Any:
                self._site = frames.caller()
                try:
                    return collect(*args, **kwargs)
                finally:
                    self._site = None

            return placed

    def _place_full_collection(self, phase: str, info: dict[str, int]) -> None:
        if info["generation"] == _OLDEST and not sys.is_finalizing():
            self._site = frames.caller() if phase == "start" else None

    def after_fork(self) -> None:
        self._notes.clear()

    def read(self) -> Collections | None:
        pauses = [
            Pauses(explicit, frames.with_source(site), len(durations), sum(durations))
            for (explicit, site), durations in self._take_durations().items()
        ]
        seconds = sum(pause.seconds for pause in pauses)
        self.paused_seconds += seconds
        return Collections(pauses=tuple(pauses)) if seconds > _LEAST_PAUSE_SECONDS else None

    def _take_durations(self) -> dict[tuple[bool, frames.Place | None], list[float]]:
        """The training's collections since the last call, by whether they were asked for and by line."""
        notes = [self._notes.popleft() for _ in range(len(self._notes))]
        durations: dict[tuple[bool, frames.Place | None], list[float]] = {}
        for start, stop in itertools.pairwise(notes):
            if len(start) <= len(stop):  # the note of a start is the longer
                continue
            began, counts, thresholds, enabled, (site, training, busy) = start
            # What follows the last step is no part of the training.
            if training and not busy and (began < self.probe.phase_start or self.probe.in_worker):
                # The collector starts by itself only when the youngest count has passed its threshold.
                explicit = counts[0] < thresholds[0] or not enabled
                durations.setdefault((explicit, site), []).append(stop[0] - began)
        return durations
