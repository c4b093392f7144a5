"""Read each instrument between steps: the costlier it is, the more rarely."""

import time
from collections.abc import Mapping
from dataclasses import replace

from paceline.probe.events import clock
from paceline.probe.plugins import Instrument
from paceline.probe.stream import Stream

# The share of the time that one instrument may take, and the longest wait for its next reading.
_RUN = 0.0002, 120.0
_INSPECTED = 0.004, 3.0


class Metrics:
    def __init__(self, stream: Stream, instruments: Mapping[str, Instrument], *, inspected: bool) -> None:
        self._stream, self._instruments = stream, instruments
        self._duty, self._longest = _INSPECTED if inspected else _RUN
        self._began = clock()
        self._due: dict[str, float] = {}

    def hurry(self) -> None:
        self._due.clear()

    def read(self, step: int, *, everything: bool = False) -> None:
        for name, one in self._instruments.items():
            if everything or clock() >= self._due.get(name, 0.0):
                started = time.thread_time()
                if reading := one.guarded(one.read_in_worker if self._stream.in_worker else one.read)():
                    self._stream.emit(replace(reading, step=step, time=clock()))
                # Days into a run, a reading every half second would only fill the disk.
                wait = max((time.thread_time() - started) / self._duty, (clock() - self._began) / 500)
                self._due[name] = clock() + min(wait, self._longest)
