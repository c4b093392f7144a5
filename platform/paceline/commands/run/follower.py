"""Follow a recording as it grows, reading only the rows that are new."""

from collections import deque
from pathlib import Path

import numpy as np

from paceline.analysis.slowdown.screen import RECENT_WINDOWS, Screen
from paceline.probe.stream import PHASES
from paceline.storage.recording.layout import main_process
from paceline.storage.recording.rows import Since, count_rows, read_rows, read_settled_rows
from paceline.storage.recording.steps import boundaries

_WINDOW_SECONDS, _WINDOW_STEPS = 0.25, 3  # at least; a shorter window is mostly noise
_OCCASIONAL_SHARE = 0.5  # of the steps; an evaluation that comes in no more is work, and no stall
# A step is stuck if it has taken this long, and so many times as long as any before it.
_STUCK_SECONDS, _STUCK_FACTOR = 30.0, 10.0


class Follower:
    """Tells when a live recording is worth judging, and from which step on."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._process: Path | None = None
        self._read = Since()
        self._screen = Screen()
        self._window_starts: deque[Since] = deque(maxlen=RECENT_WINDOWS)
        self._longest_seconds = 0.0
        self._last_end: float | None = None

    @property
    def rows(self) -> int:
        return self._read.row

    @property
    def latest_window(self) -> Since:
        return self._window_starts[-1]

    def worsening(self) -> tuple[float, Since]:
        """Read the new rows. Return how near a slowdown is, where 1 is enough, and the steps that would show it."""
        self._read_window()
        signs = self._screen.signs()
        return max(signs), self._window_starts[0] if signs.recent >= 1 else Since()

    def is_stuck(self, now: float) -> bool:
        if not self._window_starts or self._last_end is None:
            return False
        return now - self._last_end > max(_STUCK_SECONDS, _STUCK_FACTOR * self._longest_seconds)

    def _read_window(self) -> None:
        if self._process is None:
            self._process = main_process(self._folder)
        last_row = read_rows(self._process, max(0, count_rows(self._process) - 1))
        if len(last_row):
            self._last_end = float(last_row["end"][-1])
        rows = read_settled_rows(self._process, self._read.row)[0]
        if not len(rows):
            return
        step_ends = boundaries(rows, {})[0][:-1]  # the last step may be unfinished
        if rows["end"][-1] - rows["end"][0] < _WINDOW_SECONDS or len(step_ends) < _WINDOW_STEPS:
            return

        row_seconds = sum(rows[phase].astype(float) for phase in PHASES)
        seconds = np.diff(np.cumsum(row_seconds)[step_ends], prepend=0)
        evaluation = np.diff(np.cumsum(rows["evaluation"].astype(float))[step_ends], prepend=0)
        if not self._window_starts:  # the first step holds all of the set-up
            seconds, evaluation = seconds[1:], evaluation[1:]
        self._screen.add(seconds - evaluation if (evaluation > 0).mean() <= _OCCASIONAL_SHARE else seconds)
        host_pause = float(np.diff(rows["end"]).max())  # on a GPU the host can wait for many steps at once
        self._longest_seconds = max(self._longest_seconds, float(seconds.max()), host_pause)
        self._window_starts.append(self._read)
        self._read = Since(self._read.row + int(step_ends[-1]) + 1, self._read.step + len(step_ends))
