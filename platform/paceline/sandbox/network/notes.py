"""What only the trial's own Python knows: the names that it resolves, and the lines at which it starts programs.

The trial appends these to a file, and the supervisor reads them.
"""

import contextlib
import json
import os
import threading
from collections.abc import Iterator

from paceline.probe import frames
from paceline.sandbox.network.addresses import IpAddress, parse_ip

Line = tuple[str, int]  # file, number
_FILE = "network-notes.jsonl"


class Notes:
    """Both ends of that file."""

    def __init__(self, scratch: str) -> None:
        self._path, self._read_bytes = os.path.join(scratch, _FILE), 0
        self._names: dict[IpAddress, dict[str, None]] = {}
        self._starts: dict[int, list[Line]] = {}
        self._resolving: dict[int, bool] = {}  # by thread

    def _append(self, note: dict[str, object]) -> None:
        with contextlib.suppress(OSError), open(self._path, "ab", buffering=0) as file:
            file.write(json.dumps(note).encode() + b"\n")

    @contextlib.contextmanager
    def resolving(self) -> Iterator[None]:
        self._append({"thread": threading.get_native_id(), "resolving": True})
        try:
            yield
        finally:
            self._append({"thread": threading.get_native_id(), "resolving": False})

    def note_name(self, name: str, ips: list[str]) -> None:
        self._append({"name": name.lower().removesuffix("."), "ips": ips})

    def note_start(self, pid: int) -> None:
        lines = [(frame.f_code.co_filename, frame.f_lineno) for frame in frames.user_frames()]
        self._append({"pid": pid, "lines": lines})

    def _catch_up(self) -> None:
        with contextlib.suppress(FileNotFoundError), open(self._path, "rb") as file:
            file.seek(self._read_bytes)
            whole = file.read().rpartition(b"\n")
            self._read_bytes += len(whole[0] + whole[1])
            for line in whole[0].splitlines():
                with contextlib.suppress(ValueError):  # cut short by a full disk
                    note = json.loads(line)
                    if "thread" in note:
                        self._resolving[note["thread"]] = note["resolving"]
                    if "pid" in note:
                        self._starts[note["pid"]] = [(name, number) for name, number in note["lines"]]
                    for ip in note.get("ips", ()):
                        self._names.setdefault(parse_ip(ip), {})[note["name"]] = None

    def names_of(self, ip: IpAddress) -> list[str]:
        """The earliest first."""
        self._catch_up()
        return list(self._names.get(ip, ()))

    def is_resolving(self, thread: int) -> bool:
        self._catch_up()
        return self._resolving.get(thread, False)

    def start_of(self, pid: int) -> list[Line]:
        """The user's lines, innermost first."""
        self._catch_up()
        return self._starts.get(pid, [])
