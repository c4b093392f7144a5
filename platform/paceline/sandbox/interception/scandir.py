"""Stand-ins for the results of `os.scandir`, for a folder that the run has changed."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterable
from typing import Any


class DirEntry:
    """Acts as `os.DirEntry`, by asking the intercepted `os.stat`."""

    def __init__(self, folder: Any, name: Any) -> None:
        self.name = name
        self.path = os.path.join(folder, name)

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, follow_symlinks=follow_symlinks)

    def _has_mode(self, test: Callable[[int], bool], follow_symlinks: bool) -> bool:
        try:
            return test(self.stat(follow_symlinks=follow_symlinks).st_mode)
        except OSError:
            return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._has_mode(stat.S_ISDIR, follow_symlinks)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._has_mode(stat.S_ISREG, follow_symlinks)

    def is_symlink(self) -> bool:
        return self._has_mode(stat.S_ISLNK, follow_symlinks=False)

    def is_junction(self) -> bool:
        return False

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino


class ScandirIterator:
    """Acts as what `os.scandir` returns: an iterator that is also a context manager."""

    def __init__(self, entries: Iterable[DirEntry]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> ScandirIterator:
        return self

    def __next__(self) -> DirEntry:
        return next(self._entries)

    def __enter__(self) -> ScandirIterator:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
