"""Read events.jsonl and workers.jsonl. Lines that a kill or a full disk has damaged are left out."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from paceline.core import serial
from paceline.probe.events import Event
from paceline.probe.stream import READING_KIND

E = TypeVar("E", bound=Event)
EventsByKind = dict[str, list[serial.Json]]


def read(path: Path) -> EventsByKind:
    """Group a file's events by kind. An instrument's readings are grouped under the name in their `cause`."""
    events: EventsByKind = defaultdict(list)
    if not path.exists():
        return events
    with path.open("rb") as file:
        for line in file:
            with contextlib.suppress(ValueError, KeyError, TypeError):
                event = json.loads(line)
                kind = event["cause"] if event["kind"] == READING_KIND else event["kind"]
                events[kind].append(event)
    return events


def read_of_rank(path: Path, rank: int | None) -> EventsByKind:
    """Read the events of one rank's loader workers, from the file that all workers on a node share."""
    own_events = {}
    for kind, events in read(path).items():
        own_events[kind] = [event for event in events if event.get("rank") in (None, rank)]
    return own_events


def decode(kind: type[E], stored_events: Iterable[serial.Json]) -> list[E]:
    events = []
    for stored in stored_events:
        with contextlib.suppress(TypeError, ValueError):
            events.append(serial.decode(kind, stored))
    return events
