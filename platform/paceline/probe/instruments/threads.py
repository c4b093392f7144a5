"""The script's threads: how much the training's own gets to run, and the line that has started most others."""

import threading
import time
import weakref
from dataclasses import dataclass

from paceline.core.patching import before
from paceline.core.values import Location
from paceline.probe import frames
from paceline.probe.events import Reading
from paceline.probe.plugins import Instrument
from paceline.probe.thread_clock import thread_seconds


@dataclass(frozen=True, kw_only=True)
class OwnCpuTime(Reading):
    """The CPU time of the training's thread so far."""

    kind = "blocking_call"
    cpu_seconds: float


@dataclass(frozen=True, kw_only=True)
class StartedThreads(Reading):
    """The line with the most live threads, and their CPU time so far."""

    kind = "thread_leak"
    site: Location | None
    count: int
    cpu_seconds: float | None


class Threads(Instrument):
    """Notes the line that starts each thread."""

    name = "threads"

    def install(self) -> None:
        self._sites: weakref.WeakKeyDictionary[threading.Thread, frames.Place] = weakref.WeakKeyDictionary()
        before(threading.Thread, "start", self.guarded(self._note))

    def _note(self, thread: threading.Thread) -> None:
        # A timer that sets the next one carries on its first line's leak.
        site = self._sites.get(threading.current_thread()) or frames.caller()
        if site:
            self._sites[thread] = site

    def read(self) -> StartedThreads | None:
        if threading.active_count() > 1:
            self.probe.emit(OwnCpuTime(step=self.probe.steps, cpu_seconds=time.thread_time()))
        by_site: dict[frames.Place, list[float | None]] = {}
        for thread in threading.enumerate():
            site = self._sites.get(thread)
            if site is not None:
                by_site.setdefault(site, []).append(thread_seconds(thread))
        if not by_site:
            return None
        site, used = max(by_site.items(), key=lambda pair: len(pair[1]))
        known = [seconds for seconds in used if seconds is not None]
        return StartedThreads(site=frames.with_source(site), count=len(used), cpu_seconds=sum(known) if known else None)
