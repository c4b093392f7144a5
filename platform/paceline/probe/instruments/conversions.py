"""Tensors that are made from Python lists, and torch's own warnings that something is slow."""

import re
import warnings
from dataclasses import dataclass
from typing import Any

from paceline.core.patching import before
from paceline.core.redaction import redact
from paceline.core.values import Location
from paceline.probe import frames
from paceline.probe.events import Event
from paceline.probe.plugins import Instrument

_ABOUT_SPEED = re.compile(r"extremely slow|PerformanceWarning|poor performance|autograd kernel was not registered")
_MOST_EVENTS = 50  # a script can put a number into each warning
_TELLING_CHARACTERS = 50  # two warnings that begin alike are the same
_LONGEST_WARNING = 200
_FEWEST_NUMBERS = 100  # a shorter list converts in about the time of any call


@dataclass(frozen=True, kw_only=True)
class FromList(Event):
    """A line that makes a tensor from a long list."""

    kind = "from_list"
    site: Location | None
    items: int
    of: str  # the type of the first
    numbers: int


@dataclass(frozen=True, kw_only=True)
class Warned(Event):
    """The first sentence of a library's warning about speed."""

    kind = "warned"
    site: Location | None
    text: str


class Conversions(Instrument):
    """Records each such line and each such warning once."""

    name = "conversions"

    def install(self) -> None:
        self._seen: set[object] = set()
        self.probe.on_operation(self._on_operation)
        before(warnings, "_showwarnmsg", self.guarded(self._on_warning))  # Python's C code looks it up each time

    def _is_new(self, key: object) -> bool:
        if key in self._seen or len(self._seen) >= _MOST_EVENTS:
            return False
        self._seen.add(key)
        return True

    def _on_warning(self, warning: Any) -> None:
        text = str(warning.message)
        if _ABOUT_SPEED.search(f"{warning.category.__name__} {text}") and self._is_new(text[:_TELLING_CHARACTERS]):
            sentence = redact(re.split(r"(?<=\.)\s", text)[0][:_LONGEST_WARNING])
            self.probe.emit(Warned(site=frames.with_source(frames.caller()), text=sentence))

    def _on_operation(self, name: str, args: Any, kwargs: Any) -> None:
        if name not in ("tensor", "as_tensor") or not args or not _is_filled_list(args[0]):
            return
        rows = args[0]
        numbers = _count_numbers(rows)
        if numbers < _FEWEST_NUMBERS:
            return
        site = frames.caller()
        if self._is_new(site):
            row_type = type(rows[0]).__name__
            self.probe.emit(FromList(site=frames.with_source(site), items=len(rows), of=row_type, numbers=numbers))


def _is_filled_list(value: Any) -> bool:
    return type(value) in (list, tuple) and len(value) > 0


def _count_numbers(value: Any) -> int:
    """The numbers in nested lists of numbers or arrays, going by the first item at each level."""
    numbers = 1
    while _is_filled_list(value):
        numbers *= len(value)
        value = value[0]
    array_size = getattr(value, "size", 1)
    return numbers * array_size if type(array_size) is int else numbers
