"""The files that a measured process appends to. docs/formats.md describes them."""

import contextlib
import math
import os
import struct
import time
from _thread import RLock  # type: ignore[attr-defined,unused-ignore]
from typing import Any

from paceline.core import serial
from paceline.core.change import Change
from paceline.probe.events import Event, Reading, clock

PHASES = ("data", "forward", "backward", "optimizer", "evaluation", "other")
DATA, FORWARD, BACKWARD, OPTIMIZER, EVALUATION, OTHER = range(6)

# The stored kinds of the settings in effect, and of an instrument's reading.
EFFECT = "effect"
READING_KIND = "gauge"
# The `call` of a stack sample that came too late to tell its line.
UNPLACED = "<unplaced>"
# And of one in a collective, whose time may be another rank's doing.
COLLECTIVE = "<collective>"

# What ended a row: a backward pass, an optimizer update, or paceline.step().
PASS, UPDATE, MANUAL = range(3)
# The `loader` of a row whose time is known, but not its phases.
TIMESTAMPED = -1
# More backward passes than this before one update are steps of their own, not accumulation.
LONGEST_ACCUMULATION = 1024
ROW_FIELDS = (
    ("end", "d"),
    *((phase, "f") for phase in PHASES),
    ("loss", "d"),
    ("samples", "f"),
    ("elements", "f"),
    ("source", "i"),
    ("kind", "b"),
    ("loader", "b"),
)
_ROW_CODES = "".join(code for _, code in ROW_FIELDS)
_ROW_WIDTH = len(ROW_FIELDS)
# A row in memory is a list of those fields with the end moved last, so that a phase's number is its place.
LOSS, SAMPLES, ELEMENTS, SOURCE, KIND, LOADER, END = range(len(PHASES), _ROW_WIDTH)
EMPTY_ROW: list[float] = [*[0.0] * len(PHASES), math.nan, math.nan, math.nan, 0, 0, 0, 0.0]
_ROWS_AT_ONCE = 32  # in one call of `struct.pack`, which keeps a compiled format for each count
_LOCK_TIMEOUT_SECONDS = 2
# The end of a span on a GPU: when the host got there, how long the span took on the device, how much later than the
# host the device got there, the span's phase, and the number of the `ModelCall` that it is, or 0.
MARK_FIELDS = (("host_time", "d"), ("seconds", "f"), ("lag", "f"), ("phase", "b"), ("model_call", "h"))
MARK_ROW = struct.Struct("<" + "".join(code for _, code in MARK_FIELDS))
NO_PHASE = -1  # of a span that belongs to no step
# For each step and collective: when this rank first came to it, and how long it stayed in all.
WAIT_FIELDS = (("time", "d"), ("seconds", "f"), ("collective", "i"))
WAIT_ROW = struct.Struct("<" + "".join(code for _, code in WAIT_FIELDS))

# Bound now: the recording must reach the real disk whatever the script or the sandbox patches later.
_open, _write, _close, _mkdir = os.open, os.write, os.close, os.mkdir
_APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)


class Stream:
    """Buffers rows and events; the sampler thread flushes them.

    Every process has its own folder, so ranks and forks cannot mix. Loader workers, which come
    and go by the thousand, share one file of whole lines apart from those folders.
    """

    def __init__(self, root: str) -> None:
        self.root = root
        # One row after another. Packing each as it ends, with cold caches, would cost ten times as much.
        self.rows: list[float] = []
        self.marks: list[bytes] = []
        self.wait_rows: list[bytes] = []
        self.events: list[Event | Change] = []
        self.in_worker = False
        self.rank: int | None = None  # that a loader worker works for
        self.broken = False
        self._folder: str | None = None
        self._lock = RLock()  # rows must reach the disk in order, whichever thread flushes

    def reset(self) -> None:
        """Forget what a forked child inherited."""
        self.rows.clear()
        self.marks.clear()
        self.wait_rows.clear()
        self.events.clear()
        self._folder = None
        self._lock = RLock()

    def emit(self, event: Event | Change) -> None:
        """Buffer an event. A change stands for the settings that are in effect."""
        self.events.append(event)

    def flush(self) -> None:
        if self._lock.acquire(timeout=_LOCK_TIMEOUT_SECONDS):  # its holder may be stuck on a dead disk
            try:
                self._write_out()
            finally:
                self._lock.release()

    def _write_out(self) -> None:
        rows, events = _take(self.rows), _take(self.events)
        marks, waits = _take(self.marks), _take(self.wait_rows)
        if self.broken or not (rows or marks or waits or events):
            return
        origin = {"pid": os.getpid(), "rank": self.rank} if self.in_worker else {}
        lines = "".join(serial.dumps(_stored(event) | origin) + "\n" for event in events)
        try:
            if self.in_worker:
                _append(os.path.join(self.root, "workers.jsonl"), lines.encode())
            else:
                _append(os.path.join(self.own_folder(), "events.jsonl"), lines.encode())
                _append(os.path.join(self.own_folder(), "rows.bin"), _packed(rows))
                _append(os.path.join(self.own_folder(), "marks.bin"), b"".join(marks))
                _append(os.path.join(self.own_folder(), "waits.bin"), b"".join(waits))
        except OSError as error:
            if error.errno is None:  # a TimeoutError from a signal handler of the script's
                raise
            # After a partial write later rows would be misaligned, so stop for good.
            self.broken = True
            if not self.in_worker:
                say(f"recording stopped ({error.strerror}); training carries on.")

    def own_folder(self) -> str:
        if self._folder is None:
            folder = os.path.join(self.root, f"process-{os.getpid()}-{time.time_ns() % 16**6:06x}")
            _mkdir(folder)
            self._folder = folder
        return self._folder


def say(text: str) -> None:
    """Tell the user something on stderr, which may be closed or full."""
    with contextlib.suppress(OSError):
        _write(2, os.fsencode(f"paceline: {text}\n"))


def _stored(event: Event | Change) -> serial.Json:
    if isinstance(event, Change):
        return {"kind": EFFECT, "time": clock(), **event}
    kind = {"kind": READING_KIND, "cause": event.kind} if isinstance(event, Reading) else {"kind": event.kind}
    return kind | serial.fields_of(event)


def _packed(rows: list[float]) -> bytes:
    fields = [0.0, *rows]
    fields[:-1:_ROW_WIDTH] = rows[END::_ROW_WIDTH]  # each end goes to the front of its row
    del fields[-1]
    size = _ROWS_AT_ONCE * _ROW_WIDTH
    parts = (fields[start : start + size] for start in range(0, len(fields), size))
    return b"".join(struct.pack("<" + _ROW_CODES * (len(part) // _ROW_WIDTH), *part) for part in parts)


def _take(buffer: list[Any]) -> list[Any]:
    """Empty a buffer, and lose nothing that another thread adds meanwhile."""
    taken = buffer[:]
    del buffer[: len(taken)]
    return taken


def _append(path: str, data: bytes) -> None:
    # No descriptor stays open: scripts close descriptors wholesale, and forks inherit them.
    if not data:
        return
    descriptor = _open(path, _APPEND, 0o644)
    try:
        while data:
            data = data[_write(descriptor, data) :]
    finally:
        _close(descriptor)
