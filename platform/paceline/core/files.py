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

FORMAT_VERSION = 3
T = TypeVar("T")


class Damaged(PacelineError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is damaged. Restore it, or run the study again.")


def write_json(path: Path, content: object) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_text(serial.dumps({"version": FORMAT_VERSION, **serial.encode(content)}, 1), encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_json(path: Path, kind: type[T]) -> T:
    try:
        content = json.loads(path.read_bytes())
        version = int(content["version"])
    except OSError as error:
        raise PacelineError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError):
        raise Damaged(path) from None
    if version > FORMAT_VERSION:
        raise PacelineError(
            f"{path} has format version {version}, and this Paceline reads up to {FORMAT_VERSION}. "
            "Upgrade Paceline; nothing was changed."
        )
    return decoded(path, kind, content)


def decoded(path: Path, kind: type[T], data: object) -> T:
    try:
        return serial.decode(kind, data)
    except (ValueError, TypeError, UsageError):
        raise Damaged(path) from None


def check_writable(path: str | None) -> None:
    """Before the study, not after hours of it."""
    if path is None:
        return
    nearest = os.path.abspath(path)
    while not os.path.exists(nearest):
        nearest = os.path.dirname(nearest)
    is_target = nearest == os.path.abspath(path)
    if os.path.isdir(nearest) == is_target or not os.access(nearest, os.W_OK):
        raise UsageError(f"Cannot write {path}. Give --json a file in a folder that you can write to.")


def short_temporary_folder() -> str:
    """A private folder whose path leaves room for socket names, which hold about 100 bytes."""
    usual = tempfile.gettempdir()
    return tempfile.mkdtemp(prefix="pl-", dir=usual if len(usual) < 20 or os.name != "posix" else "/tmp")


def remove_scratch(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # the overlay's work folders, and the script's own, may deny their owner
        for parent, names, _ in os.walk(folder):
            for path in (os.path.join(parent, name) for name in names):
                if not os.path.islink(path):
                    with contextlib.suppress(OSError):
                        os.chmod(path, 0o700)
        shutil.rmtree(folder, ignore_errors=True)
