"""A study's progress on stderr: one line that rewrites itself on a terminal, and plain lines in a log."""

import contextlib
import os
import sys
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from paceline.cluster.runner.request import Request
from paceline.core import files
from paceline.core.units import duration
from paceline.report.words import printable
from paceline.storage.recording.info import RunInfo, Status

_MIN_LOG_INTERVAL_SECONDS = 10
_LOG_INTERVAL_SHARE = 0.05  # of the time so far, so that a batch of many hours does not flood the log
_BAR_WIDTH = 20
_TRAINING_STARTED = b'"kind":"round"'  # in a process's events.jsonl


class Progress:
    """Shows what a study is doing. It draws only when `tick` is called: no thread runs beside the timed trials."""

    def __init__(self, *, quiet: bool) -> None:
        self._quiet = quiet
        self._on_terminal = sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")
        self._status_line: _StatusLine | None = None
        self._activity = ""
        self._trainings = _TrainingCounter([])
        self._started = self._last_shown = time.monotonic()

    def note(self, text: str) -> None:
        """Print a line that stays."""
        self.end()
        if not self._quiet:
            with contextlib.suppress(OSError):  # the terminal may have been closed
                print(text, file=sys.stderr, flush=True)

    def begin(self, activity: str, runs: Sequence[tuple[Request, Path]]) -> None:
        """Start to follow a batch of runs, each given with the folder of its recording."""
        if activity != self._activity and not self._on_terminal:
            self.note(activity)
        self._activity = activity
        self._trainings = _TrainingCounter(runs)
        self._started = self._last_shown = time.monotonic()

    def tick(self) -> None:
        now = time.monotonic()
        if self._quiet or not self._is_due(now):
            return
        self._last_shown = now
        done, total = self._trainings.count_done(), self._trainings.total
        text = _describe(self._activity, done, total, now - self._started)
        if not self._on_terminal:
            self.note(text)
            return
        with contextlib.suppress(OSError):
            if self._status_line is None:
                self._status_line = _StatusLine()
            self._status_line.show(text, done, total)

    def end(self) -> None:
        """Erase the status line."""
        status_line, self._status_line = self._status_line, None
        if status_line is not None:
            with contextlib.suppress(OSError):
                status_line.erase()

    def _is_due(self, now: float) -> bool:
        if self._on_terminal:
            return True
        interval = max(_MIN_LOG_INTERVAL_SECONDS, _LOG_INTERVAL_SHARE * (now - self._started))
        return now - self._last_shown >= interval


def _describe(activity: str, done: int, total: int, elapsed_seconds: float) -> str:
    if total <= 1:
        return f"{activity}: {duration(elapsed_seconds)}"
    text = f"{activity}: {done} of {total} trainings in {duration(elapsed_seconds)}"
    if 0 < done < total:
        text += f", about {duration(elapsed_seconds * (total - done) / done)} left"
    return text


class _StatusLine:
    """The line that rewrites itself, drawn by rich. Only a terminal needs rich, so it is imported late."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.live import Live

        console = Console(file=sys.stderr, force_terminal=True, force_jupyter=False)
        self._live = Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        self._live.start()
        console.show_cursor()  # rich hides it, and it would stay hidden if the study were killed
        self._shown = ""

    def show(self, text: str, done: int, total: int) -> None:
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        if text == self._shown:
            return
        self._shown = text
        label = Text(printable(text).replace("\n", " "), no_wrap=True, overflow="ellipsis")  # never read as markup
        line = Table.grid(padding=(0, 1))
        if total > 1:
            line.add_row(ProgressBar(total=total, completed=done, width=_BAR_WIDTH), label)
        else:
            line.add_row(label)
        self._live.update(line, refresh=True)

    def erase(self) -> None:
        self._live.stop()


class _TrainingCounter:
    """Counts the trainings of a batch that have ended, as far as the recordings on this machine show."""

    def __init__(self, runs: Sequence[tuple[Request, Path]]) -> None:
        self.total = sum(request.rounds for request, _ in runs)
        self._unfinished = deque(runs)
        self._in_finished_runs = 0
        self._read_so_far: dict[Path, tuple[int, int]] = {}  # by event file: bytes read, and trainings among them

    def count_done(self) -> int:
        while self._unfinished:
            request, folder = self._unfinished[0]
            if not (folder / "run.json").exists():
                break
            if files.read_json(folder / "run.json", RunInfo).status == Status.RUNNING:
                return self._in_finished_runs + max(0, self._count_started(folder) - 1)
            self._in_finished_runs += request.rounds
            self._unfinished.popleft()
        return self._in_finished_runs

    def _count_started(self, folder: Path) -> int:
        most = 0
        for path in folder.glob("process-*/events.jsonl"):
            offset, count = self._read_so_far.get(path, (0, 0))
            with path.open("rb") as file:
                file.seek(offset)
                count += file.read().count(_TRAINING_STARTED)
                self._read_so_far[path] = file.tell(), count
            most = max(most, count)
        return most
