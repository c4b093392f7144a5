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


@dataclass(frozen=True, kw_only=True)
class FromList(Event):
    kind = "from_list"
    site: Location | None
    items: int
    of: str  # the type of the first
    numbers: int


@dataclass(frozen=True, kw_only=True)
class Warned(Event):
    kind = "warned"
    site: Location | None
    text: str


class Conversions(Instrument):
    name = "conversions"

    def install(self) -> None:
        self._seen: set[Any] = set()
        self.probe.inspector.operation_watchers.append(self._inspect)
        before(warnings, "_showwarnmsg", self.guarded(self._hear))  # Python's C code looks it up each time

    def _is_new(self, *key: Any) -> bool:
        new = key not in self._seen and len(self._seen) < 50
        self._seen.update([key] * new)
        return new

    def _hear(self, warning: Any) -> None:
        text = str(warning.message)
        if _ABOUT_SPEED.search(f"{warning.category.__name__} {text}") and self._is_new(text[:50]):
            sentence = redact(re.split(r"(?<=\.)\s", text)[0][:200])
            self.probe.stream.emit(Warned(site=frames.with_source(frames.caller()), text=sentence))

    def _inspect(self, name: str, args: Any, kwargs: Any) -> None:
        if name in ("tensor", "as_tensor") and args and type(rows := args[0]) in (list, tuple) and rows:
            numbers, inner = 1, rows
            while type(inner) in (list, tuple) and inner:
                numbers, inner = numbers * len(inner), inner[0]
            numbers *= size if type(size := getattr(inner, "size", 1)) is int else 1
            if numbers >= 100 and self._is_new(site := frames.caller()):
                kind = type(rows[0]).__name__
                self.probe.stream.emit(
                    FromList(site=frames.with_source(site), items=len(rows), of=kind, numbers=numbers)
                )
