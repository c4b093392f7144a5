"""Under the overlay, refuse to edit a huge file in place: the kernel would first copy all of it."""

import functools
import glob
import os
import sys
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from paceline.core.patching import after_import
from paceline.sandbox import plan
from paceline.sandbox.paths import is_inside_any

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR


def read_only_database(path: str) -> str:
    """Return the URI that opens a SQLite database read-only.

    SQLite opens for writing by default, though most scripts only read. With this URI it refuses a real write itself.
    """
    return f"file:{quote(path)}?mode=ro&immutable=1"


def refuse_edits(scratch: str, writable: list[str]) -> None:
    """Guard Python's `open`, and the libraries that edit files in place from C."""
    is_too_large = functools.partial(_is_too_large_to_copy, scratch, writable)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open":
            return
        path, flags = arguments[0], arguments[2]
        if flags & WRITE_FLAGS and not flags & os.O_TRUNC and is_too_large(path):
            raise plan.too_large(os.fsdecode(path))

    sys.addaudithook(audit)
    after_import("h5py", functools.partial(_guard_h5py, is_too_large))
    after_import("sqlite3", functools.partial(_guard_sqlite, is_too_large))


def _is_too_large_to_copy(scratch: str, writable: list[str], path: Any) -> bool:
    try:
        status = os.stat(path)
    except (OSError, TypeError, ValueError):
        return False
    if isinstance(path, int) or status.st_size <= plan.LARGEST_COPY_BYTES:
        return False
    real_path = os.path.realpath(os.fsdecode(path))
    return not _is_in_upper_layer(scratch, real_path) and not is_inside_any(real_path, writable)


def _is_in_upper_layer(scratch: str, path: str) -> bool:
    """Whether this run wrote the file itself. It then lies in some overlay's upper layer, under a tail of its path."""
    parts = path.split(os.sep)
    for upper in glob.glob(os.path.join(glob.escape(scratch), "disk", "*", "upper")):
        for start in range(1, len(parts)):
            if os.path.exists(os.path.join(upper, *parts[start:])):
                return True
    return False


def _guard_h5py(is_too_large: Callable[[Any], bool], h5py: Any) -> None:
    original = h5py.File.__init__

    @functools.wraps(original)
    def init(self: Any, name: Any, mode: str = "r", *args: Any, **kwargs: Any) -> None:
        if mode in ("r+", "a") and is_too_large(name):
            raise plan.too_large(os.fsdecode(name))
        original(self, name, mode, *args, **kwargs)

    h5py.File.__init__ = init


def _guard_sqlite(is_too_large: Callable[[Any], bool], sqlite3: Any) -> None:
    original = sqlite3.connect

    @functools.wraps(original)
    def connect(database: Any, *args: Any, **kwargs: Any) -> Any:
        if is_too_large(database):
            database = read_only_database(os.path.abspath(os.fsdecode(database)))
            kwargs["uri"] = True
        return original(database, *args, **kwargs)

    sqlite3.connect = sqlite3.dbapi2.connect = connect
