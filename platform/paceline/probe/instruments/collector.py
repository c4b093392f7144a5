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

_OLDEST = 2
_MOST_NOTES = 50_000  # nothing reads them before the first step


class Pauses(NamedTuple):
    explicit: bool
    site: Location | None
    times: float
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Collections(Reading):
    kind = "garbage_collection"
    pauses: tuple[Pauses, ...]


def _noting(notes: collections.deque[Any], *sources: Callable[[], object]) -> property:
    """Reading it appends what the sources give. If they are written in C, no line of Python runs."""
    return property(functools.partial(next, map(notes.append, zip(*(iter(one, ...) for one in sources), strict=False))))


class Collector(Instrument):
    """Python drops what a collector's callback raises, and a signal that came during the pause would be handled there.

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
        notes = [self._notes.popleft() for _ in range(len(self._notes))]
        costs: dict[tuple[bool, frames.Place | None], list[float]] = {}
        for start, stop in (pair for pair in itertools.pairwise(notes) if len(pair[0]) > len(pair[1])):
            began, counts, thresholds, enabled, (site, training, busy) = start
            # What follows the last step is no part of the training.
            if training and not busy and (began < self.probe.tracker.mark or self.probe.stream.in_worker):
                # The collector starts by itself only when the youngest count has passed its threshold.
                costs.setdefault((counts[0] < thresholds[0] or not enabled, site), []).append(stop[0] - began)
        pauses = [Pauses(asked, frames.with_source(site), len(own), sum(own)) for (asked, site), own in costs.items()]
        seconds = sum(one.seconds for one in pauses)
        self.paused_seconds += seconds
        return Collections(pauses=tuple(pauses)) if seconds > 0.001 else None
