"""Make studies that share a home take turns, so that neither times the other's load."""

import time
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout


class HomeLock:
    """The right to run timed trials on this machine. The kernel frees it when its holder dies."""

    def __init__(self, home: Path, notify: Callable[[str], None]) -> None:
        self._machine = FileLock(home / ".floor.lock")
        # A study holds the queue while it waits for the machine, so the last holder cannot simply take that back.
        self._queue = FileLock(home / ".queue.lock")
        self._notify = notify
        self._has_notified = False
        self.waited_seconds = 0.0

    def take(self) -> None:
        """Let a waiting study have its turn, then take the machine."""
        started = time.monotonic()
        self.release()
        with self._queue:
            try:
                self._machine.acquire(timeout=0)
            except Timeout:
                if not self._has_notified:
                    self._has_notified = True
                    self._notify("Another study is using this home; the two take turns, block by block.")
                self._machine.acquire()
        self.waited_seconds += time.monotonic() - started

    def release(self) -> None:
        self._machine.release(force=True)
