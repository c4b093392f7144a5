"""The watcher's part in `run`'s notices: when to judge the recording so far, at a cost that stays small."""

import time
from pathlib import Path

from paceline.commands.run import slowdowns as noticing
from paceline.commands.run.notices import worded
from paceline.probe.events import clock
from paceline.probe.stream import say
from paceline.storage.recording.recording import Recording
from paceline.storage.study import Study

# Judging takes a tenth of a second or more. It may use these shares of the time, with a reason and without.
_DUTY, _IDLE_DUTY = 0.2, 0.0002
_FIRST_WAIT_SECONDS, _FIRST_IDLE_SECONDS = 0.7, 600.0
_MOST_IDLE_ROWS = 300_000  # more would take too much memory from the training


class Notifier:
    def __init__(self, study: Study, folder: Path, *, quiet: bool) -> None:
        self._study, self._folder, self._quiet = study, folder, quiet
        self._pace = noticing.Pace(folder)
        self._anyway = clock() + _FIRST_IDLE_SECONDS  # a slow leak never gives a reason
        self._not_before, self._wait, self._worst, self._last_reason = 0.0, _FIRST_WAIT_SECONDS, 1.0, 0.0
        self._slowed = self._stuck = self._standing = False

    def check(self) -> bool:
        """True if there is a new notice."""
        now, (worsening, since) = clock(), self._pace.worsening()
        found: noticing.Slowed | noticing.Stuck | None = None
        stood, self._standing = self._standing, self._pace.is_stuck(now)
        if self._standing and not (stood or self._stuck):
            self._stuck = bool(found := noticing.stuck(Recording(self._folder, since=self._pace.latest), now))
        elif not self._slowed and self._is_due(now, worsening):
            started = time.thread_time()
            self._slowed = bool(found := noticing.slowed(Recording(self._folder, since=since)))
            cost, self._wait, self._worst = time.thread_time() - started, 1.5 * self._wait, max(self._worst, worsening)
            self._anyway, self._not_before = now + cost / _IDLE_DUTY, now + max(self._wait, cost / _DUTY)
        if found is None:
            return False
        notice = worded(self._study, found)
        if not self._quiet:
            say(notice.text)
        self._study.add_notice(notice)
        return True

    def _is_due(self, now: float, worsening: float) -> bool:
        if worsening < 1:
            return now >= self._anyway and self._pace.rows <= _MOST_IDLE_ROWS
        # What was let pass is judged ever more rarely, unless it gets much worse, or comes back after a long time.
        if worsening >= 2 * self._worst or now > self._last_reason + _FIRST_IDLE_SECONDS:
            self._not_before, self._wait, self._worst = 0.0, _FIRST_WAIT_SECONDS, worsening
        self._last_reason = now
        return now >= self._not_before
