"""Capture a run's stdout or stderr, of which only the end is kept."""

import os
from pathlib import Path

_MAX_BYTES = 4 << 20  # the file is cut back once it is larger, so that a flood cannot fill the disk
_KEPT_BYTES = 64 << 10


class CapturedOutput:
    """A file without a name, since output can hold a password until it has been redacted."""

    def __init__(self, folder: Path) -> None:
        path = folder / ".output"
        self._file = path.open("a+b", buffering=0)  # appending, so that it can be cut while it is written
        path.unlink()

    def fileno(self) -> int:
        return self._file.fileno()

    def trim(self) -> None:
        if self._size() > _MAX_BYTES:
            tail = self._tail()
            self._file.truncate(0)
            self._file.write(tail)

    def text(self) -> str:
        return self._tail().decode(errors="replace")

    def close(self) -> None:
        self._file.close()

    def _size(self) -> int:
        return os.fstat(self.fileno()).st_size

    def _tail(self) -> bytes:
        self._file.seek(max(0, self._size() - _KEPT_BYTES))
        return self._file.read(_KEPT_BYTES)
