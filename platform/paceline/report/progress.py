"""Progress on stderr: one line that rewrites itself on a terminal, plain lines in a log."""

import contextlib
import shutil
import sys
import time
from pathlib import Path

from paceline.cluster.runner.request import Request
from paceline.core import files
from paceline.core.units import duration
from paceline.storage.recording.info import RunInfo, Status

_LOG_EVERY_SECONDS = 10


class Progress:
    def __init__(self, *, quiet: bool) -> None:
        self._quiet = quiet
        self._terminal = sys.stderr.isatty()
        self._open = False
        self._doing = ""

    def note(self, text: str) -> None:
        self.end()
        if not self._quiet:
            with contextlib.suppress(OSError):  # the terminal may have been closed
                print(text, file=sys.stderr, flush=True)

    def begin(self, doing: str, runs: list[tuple[Request, Path]]) -> None:
        if doing != self._doing and not self._terminal:
            self.note(doing)
        self._doing, self._waiting = doing, list(runs)
        self._total, self._done = sum(request.rounds for request, _ in runs), 0
        self._started = self._logged = time.monotonic()
        self._read: dict[Path, tuple[int, int]] = {}

    def tick(self) -> None:
        now = time.monotonic()
        due = max(_LOG_EVERY_SECONDS, (now - self._started) / 20)
        if self._quiet or (not self._terminal and now - self._logged < due):
            return
        self._logged = now
        done, elapsed = self._count(), now - self._started
        text = f"{self._doing}: {duration(elapsed)}"
        if self._total > 1:
            text = f"{self._doing}: {done} of {self._total} trainings in {duration(elapsed)}"
            if 0 < done < self._total:
                text += f", about {duration(elapsed * (self._total - done) / done)} left"
        if self._terminal:
            print("\r\x1b[K" + text[: shutil.get_terminal_size().columns - 1], end="", file=sys.stderr, flush=True)
            self._open = True
        else:
            self.note(text)

    def _count(self) -> int:
        """Trainings that have ended, as far as the recordings on this machine show."""
        while self._waiting:
            request, folder = self._waiting[0]
            if not (folder / "run.json").exists():
                break
            if files.read_json(folder / "run.json", RunInfo).status == Status.RUNNING:
                return self._done + max(0, self._rounds_begun(folder) - 1)
            self._done += request.rounds
            self._waiting.pop(0)
        return self._done

    def _rounds_begun(self, folder: Path) -> int:
        begun = 0
        for path in folder.glob("process-*/events.jsonl"):
            offset, count = self._read.get(path, (0, 0))
            with path.open("rb") as file:
                file.seek(offset)
                count += file.read().count(b'"kind":"round"')
                self._read[path] = file.tell(), count
            begun = max(begun, count)
        return begun

    def end(self) -> None:
        if self._open:
            self._open = False
            with contextlib.suppress(OSError):
                print("\r\x1b[K", end="", file=sys.stderr, flush=True)
