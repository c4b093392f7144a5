"""Periodic collection: read the instruments and the settings in effect, between two steps now and then."""

import time
from dataclasses import replace
from typing import NamedTuple

from paceline.core.change import NO_CHANGE
from paceline.probe.events import clock
from paceline.probe.state import ProbeState

# Collections come after a share of the training's time so far, within these bounds.
_INTERVAL_SHARE = 0.1
_SHORTEST_INTERVAL_SECONDS = 0.5
_LONGEST_INTERVAL_SECONDS = 20.0
_LOSSES_INTERVAL_SECONDS = 1.0  # the longest while a GPU's losses pile up
_BRIEF_INTERVAL_SECONDS = 0.1  # for inspected trials and loader workers, which may be over in a second
# An instrument waits at least this share of the run so far. Days into it, frequent readings would only fill the disk.
_LEAST_WAIT_SHARE = 0.002


class _Budget(NamedTuple):
    duty: float  # the share of the time that one instrument may take
    longest_wait_seconds: float


_RUN_BUDGET = _Budget(duty=0.0002, longest_wait_seconds=120.0)
_INSPECTED_BUDGET = _Budget(duty=0.004, longest_wait_seconds=3.0)


class PeriodicCollection:
    """Knows when the next collection is due, and reads each instrument the more rarely the costlier it is."""

    def __init__(self, state: ProbeState) -> None:
        self._state = state
        self._budget = _INSPECTED_BUDGET if state.spec.inspect else _RUN_BUDGET
        self._began = clock()
        self.due = 0.0
        self._instruments_due: dict[str, float] = {}
        self._effect = NO_CHANGE

    def hurry(self) -> None:
        """Read every instrument at the next step boundary."""
        self._instruments_due.clear()
        self.due = self._state.tracker.due = clock()

    def schedule_next(self, *, losses_pile_up: bool) -> None:
        if self._state.spec.inspect:
            self.due = clock() + _BRIEF_INTERVAL_SECONDS
            return
        seconds = max(_INTERVAL_SHARE * self._state.training_seconds(), _SHORTEST_INTERVAL_SECONDS)
        longest_seconds = _LOSSES_INTERVAL_SECONDS if losses_pile_up else _LONGEST_INTERVAL_SECONDS
        self.due = clock() + min(seconds, longest_seconds)

    def collect_in_worker(self) -> None:
        if clock() >= self.due:
            self.read_instruments(step=0)
            self.due = clock() + _BRIEF_INTERVAL_SECONDS

    def read_instruments(self, step: int, *, everything: bool = False) -> None:
        for name, instrument in self._state.instruments.items():
            if not everything and clock() < self._instruments_due.get(name, 0.0):
                continue
            started = time.thread_time()
            read = instrument.read_in_worker if self._state.in_worker else instrument.read
            reading = instrument.guarded(read)()
            if reading:
                self._state.emit(replace(reading, step=step, time=clock()))
            cost_seconds = time.thread_time() - started
            wait_seconds = max(cost_seconds / self._budget.duty, _LEAST_WAIT_SHARE * (clock() - self._began))
            self._instruments_due[name] = clock() + min(wait_seconds, self._budget.longest_wait_seconds)

    def read_at_limit(self) -> None:
        for instrument in self._state.instruments.values():
            reading = instrument.guarded(instrument.read_at_limit)()
            if reading:
                self._state.emit(reading)

    def read_settings(self) -> None:
        """Record the settings in effect, if they have changed."""
        seen = {}
        for override in self._state.overrides:
            value = override.guarded(override.in_effect)()
            if value is not None:
                seen[override.name] = value
        effect = self._effect | seen
        if effect != self._effect:
            self._effect = effect
            self._state.stream.emit(effect)
