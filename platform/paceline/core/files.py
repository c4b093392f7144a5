"""Versioned JSON files that a crash leaves either whole or untouched, and scratch folders."""

import contextlib
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import TypeVar

from paceline.core import serial
from paceline.core.errors import PacelineError, UsageError

FORMAT_VERSION = 3  # storage/migrate.py says how the earlier ones differ
_LONG_TEMPORARY_PATH_CHARACTERS = 20  # from this length on, too little is left for the sockets beneath it
T = TypeVar("T")


class DamagedFileError(PacelineError):
    """A stored file does not hold what it should."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is damaged. Restore it, or run the study again.")


def write_json(path: Path, content: object) -> None:
    """Store a dataclass or a mapping, with the format version. The file is replaced atomically."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        text = serial.dumps({"version": FORMAT_VERSION, **serial.encode(content)}, indent=1)
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_json(path: Path, kind: type[T]) -> T:
    """Read what `write_json` stored. A file of a later format version is refused."""
    try:
        content = json.loads(path.read_bytes())
        version = int(content["version"])
    except OSError as error:
        raise PacelineError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError):
        raise DamagedFileError(path) from None
    if version > FORMAT_VERSION:
        raise PacelineError(
            f"{path} has format version {version}, and this Paceline reads up to {FORMAT_VERSION}. "
            "Upgrade Paceline; nothing was changed."
        )
    return decoded(path, kind, content)


def decoded(path: Path, kind: type[T], data: object) -> T:
    """Decode data that came from the file at `path`, which is called damaged if the data does not fit."""
    try:
        return serial.decode(kind, data)
    except (ValueError, TypeError, UsageError):
        raise DamagedFileError(path) from None


def check_writable(path: str | None) -> None:
    """Refuse a `--json` path that cannot be written: before the study, and not after hours of it."""
    if path is None:
        return
    target = os.path.abspath(path)
    existing = target
    while not os.path.exists(existing):
        existing = os.path.dirname(existing)
    # The target itself must be a file, and anything above it a folder.
    must_be_folder = existing != target
    if os.path.isdir(existing) != must_be_folder or not os.access(existing, os.W_OK):
        raise UsageError(f"Cannot write {path}. Give --json a file in a folder that you can write to.")


def short_temporary_folder() -> str:
    """Make a private folder whose path leaves room for socket names, which hold about 100 bytes."""
    parent = tempfile.gettempdir()
    if os.name == "posix" and len(parent) >= _LONG_TEMPORARY_PATH_CHARACTERS:
        parent = "/tmp"
    return tempfile.mkdtemp(prefix="pl-", dir=parent)


def remove_scratch(folder: Path) -> None:
    """Remove a trial's scratch folder. The overlay's work folders in it, and the script's own, may deny their owner."""
    shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():
        return
    for parent, subfolders, _ in os.walk(folder):
        for name in subfolders:
            path = os.path.join(parent, name)
            if not os.path.islink(path):
                with contextlib.suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)
