"""blocked.jsonl: the attempts of a trial to reach a service, which its supervisor has refused."""

import contextlib
import json
from dataclasses import dataclass
from pathlib import Path

from paceline.core import serial
from paceline.sandbox.network.notes import Line

FILE = "blocked.jsonl"
RESOLUTION_SECONDS = 0.002  # an attempt that follows another so soon is not written


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """A blocked socket call. Only the first attempt at each destination says who made it."""

    time: float  # by `time.perf_counter`, which is system-wide and also times the steps
    destination: str
    allowed_by: str  # the value for --allow-host
    program: str | None = None  # if it is not Python
    lines: tuple[Line, ...] = ()  # the user's, innermost first
    in_background: bool = False  # by a thread with no line of the user's; `lines` are then where the script was


def read(folder: Path) -> list[Attempt]:
    attempts = []
    with contextlib.suppress(FileNotFoundError), (folder / FILE).open("rb") as file:
        for line in file:
            with contextlib.suppress(ValueError, TypeError):  # cut short by a kill
                attempts.append(serial.decode(Attempt, json.loads(line)))
    return attempts
