"""Give `run`'s notices: choose when to judge the recording so far, at a cost that stays small."""

import time
from pathlib import Path

from paceline.commands.run.follower import Follower
from paceline.commands.run.notices import notice_for
from paceline.commands.run.slowdowns import Slowed, Stuck, find_slowdown, find_stuck_step
from paceline.probe.events import clock
from paceline.probe.stream import say
from paceline.storage.recording.recording import Recording
from paceline.storage.recording.rows import Since
from paceline.storage.study import Study

# Judging takes a tenth of a second or more. It may use these shares of the time, with signs of a slowdown and without.
_DUTY, _ROUTINE_DUTY = 0.2, 0.0002
_FIRST_ROUTINE_SECONDS = 600.0  # a slow leak never gives a sign, so the run is judged now and then anyway
_MOST_ROUTINE_ROWS = 300_000  # more would take too much memory from the training
# Signs that were let pass are judged ever more rarely, unless they get much worse, or come back after a long time.
_FIRST_BACKOFF_SECONDS, _BACKOFF_FACTOR = 0.7, 1.5
_MUCH_WORSE_FACTOR, _FORGET_SECONDS = 2, 600.0


class Notifier:
    """Tells the user once of a slowdown, and once of a step that does not end."""

    def __init__(self, study: Study, folder: Path, *, quiet: bool) -> None:
        self._study = study
        self._folder = folder
        self._quiet = quiet
        self._follower = Follower(folder)
        self._told_of_slowdown = False
        self._told_of_stuck_step = False
        self._was_stuck = False
        self._next_routine_time = clock() + _FIRST_ROUTINE_SECONDS
        self._not_before = 0.0
        self._backoff_seconds = _FIRST_BACKOFF_SECONDS
        self._worst_judged = 1.0
        self._last_sign_time = 0.0

    def check(self) -> bool:
        """Look at the new steps, and return whether that gave a notice."""
        found = self._find(clock())
        if found is None:
            return False
        notice = notice_for(self._study, found)
        if not self._quiet:
            say(notice.text)
        self._study.add_notice(notice)
        return True

    def _find(self, now: float) -> Slowed | Stuck | None:
        worsening, since = self._follower.worsening()
        is_stuck = self._follower.is_stuck(now)
        just_got_stuck = is_stuck and not self._was_stuck
        self._was_stuck = is_stuck
        if just_got_stuck and not self._told_of_stuck_step:
            stuck = find_stuck_step(Recording(self._folder, since=self._follower.latest_window), now)
            self._told_of_stuck_step = stuck is not None
            return stuck
        if not self._told_of_slowdown and self._is_due(now, worsening):
            return self._judge(now, worsening, since)
        return None

    def _is_due(self, now: float, worsening: float) -> bool:
        if worsening < 1:
            return now >= self._next_routine_time and self._follower.rows <= _MOST_ROUTINE_ROWS
        if worsening >= _MUCH_WORSE_FACTOR * self._worst_judged or now > self._last_sign_time + _FORGET_SECONDS:
            self._not_before = 0.0
            self._backoff_seconds = _FIRST_BACKOFF_SECONDS
            self._worst_judged = worsening
        self._last_sign_time = now
        return now >= self._not_before

    def _judge(self, now: float, worsening: float, since: Since) -> Slowed | None:
        started = time.thread_time()
        slowed = find_slowdown(Recording(self._folder, since=since))
        cost_seconds = time.thread_time() - started
        self._told_of_slowdown = slowed is not None
        self._worst_judged = max(self._worst_judged, worsening)
        self._backoff_seconds *= _BACKOFF_FACTOR
        self._not_before = now + max(self._backoff_seconds, cost_seconds / _DUTY)
        self._next_routine_time = now + cost_seconds / _ROUTINE_DUTY
        return slowed
