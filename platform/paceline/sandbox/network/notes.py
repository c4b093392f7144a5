"""What only the trial's own Python knows: the names that it resolves, and the lines at which it starts programs.

The trial appends these to a file, and the supervisor reads them.
"""

import contextlib
import json
import os
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from paceline.sandbox.network.addresses import IpAddress, parse_ip

Line = tuple[str, int]  # file, number
IsUserFile = Callable[[str], bool]  # tells the user's own source files from those of libraries
_FILE = "network-notes.jsonl"


class NoteWriter:
    """The trial's end of that file."""

    def __init__(self, scratch: str, is_user_file: IsUserFile) -> None:
        self._path = os.path.join(scratch, _FILE)
        self._is_user_file = is_user_file

    def _append(self, note: dict[str, object]) -> None:
        with contextlib.suppress(OSError), open(self._path, "ab", buffering=0) as file:
            file.write(json.dumps(note).encode() + b"\n")

    @contextlib.contextmanager
    def resolving(self) -> Iterator[None]:
        """Mark this thread as looking up a host name."""
        self._append({"thread": threading.get_native_id(), "resolving": True})
        try:
            yield
        finally:
            self._append({"thread": threading.get_native_id(), "resolving": False})

    def note_name(self, name: str, ips: list[str]) -> None:
        self._append({"name": name.lower().removesuffix("."), "ips": ips})

    def note_start(self, pid: int) -> None:
        """Record the user's lines on this thread's stack as those that started a program."""
        lines = []
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            if self._is_user_file(frame.f_code.co_filename):
                lines.append((frame.f_code.co_filename, frame.f_lineno))
            frame = frame.f_back
        self._append({"pid": pid, "lines": lines})


class NoteReader:
    """The supervisor's end of that file."""

    def __init__(self, scratch: str) -> None:
        self._path = os.path.join(scratch, _FILE)
        self._read_bytes = 0
        self._names: dict[IpAddress, list[str]] = {}
        self._start_lines: dict[int, list[Line]] = {}  # by pid
        self._resolving: dict[int, bool] = {}  # by thread

    def _catch_up(self) -> None:
        with contextlib.suppress(FileNotFoundError), open(self._path, "rb") as file:
            file.seek(self._read_bytes)
            whole_lines, newline, _unfinished = file.read().rpartition(b"\n")
            self._read_bytes += len(whole_lines) + len(newline)
            for line in whole_lines.splitlines():
                with contextlib.suppress(ValueError):  # cut short by a full disk
                    self._take(json.loads(line))

    def _take(self, note: dict[str, Any]) -> None:
        if "thread" in note:
            self._resolving[note["thread"]] = note["resolving"]
        if "pid" in note:
            self._start_lines[note["pid"]] = [(path, number) for path, number in note["lines"]]
        for ip in note.get("ips", ()):
            names = self._names.setdefault(parse_ip(ip), [])
            if note["name"] not in names:
                names.append(note["name"])

    def names_of(self, ip: IpAddress) -> list[str]:
        """Return the host names that the trial has resolved to this address, the earliest first."""
        self._catch_up()
        return list(self._names.get(ip, ()))

    def is_resolving(self, thread: int) -> bool:
        self._catch_up()
        return self._resolving.get(thread, False)

    def start_lines(self, pid: int) -> list[Line]:
        """Return the user's lines that started a program, innermost first."""
        self._catch_up()
        return self._start_lines.get(pid, [])
