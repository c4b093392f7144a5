"""Studies that share a home take turns, so that neither times the other's load."""

import time
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout


class HomeLock:
    """The kernel frees both locks when their holder dies."""

    def __init__(self, home: Path, say: Callable[[str], None]) -> None:
        # Whoever waits for the machine holds the queue, so its holder cannot simply take it back.
        self._machine, self._queue = FileLock(home / ".floor.lock"), FileLock(home / ".queue.lock")
        self._say, self._said = say, False
        self.waited_seconds = 0.0

    def take(self) -> None:
        """Let a waiting study have its turn, then have the machine."""
        started = time.monotonic()
        self.release()
        with self._queue:
            try:
                self._machine.acquire(timeout=0)
            except Timeout:
                if not self._said:
                    self._said = True
                    self._say("Another study is using this home; the two take turns, block by block.")
                self._machine.acquire()
        self.waited_seconds += time.monotonic() - started

    def release(self) -> None:
        self._machine.release(force=True)
