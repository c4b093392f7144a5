"""The list of studies that `status` prints."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass

from paceline.core.units import duration, ms, number
from paceline.report import plain
from paceline.report.words import counted, printable, table

_WORTH_SAYING_SECONDS = 10


@dataclass(frozen=True, kw_only=True)
class Entry:
    study: str
    command: str | None = None
    workload: str | None = None
    state: str
    started: float | None = None  # Unix time
    seconds: float | None = None
    budget: float | None = None
    runs: int | None = None  # that have finished
    steps: int | None = None
    rate: float | None = None
    step_ms: float | None = None
    seconds_since_step: float | None = None
    shape: str | None = None
    verdict: str | None = None
    notices: Sequence[str] = ()
    resume_with: str | None = None


def _cells(entry: Entry) -> list[str]:
    done, unit = (entry.steps, "step") if entry.command == "run" else (entry.runs, "run")
    progress = "-" if done is None else counted(done, unit)
    progress += "" if entry.seconds is None else f" in {duration(entry.seconds)}"
    progress += f" of at most {duration(entry.budget)}" if entry.budget and entry.state == "running" else ""
    rates = [f"{number(entry.rate)} samples/s"] if entry.rate else []
    rates += [f"{ms(entry.step_ms)} a step"] if entry.step_ms else []
    started = "-" if entry.started is None else f"{duration(max(0.0, time.time() - entry.started))} ago"
    return [entry.study, entry.state.replace("_", " "), started, progress, ", ".join(rates) or "-"]


def _remarks(entry: Entry) -> list[str]:
    found = [("So far: " if entry.state == "running" else "") + entry.verdict] if entry.verdict else []
    if (since := entry.seconds_since_step or 0) > max(_WORTH_SAYING_SECONDS, 3 * (entry.step_ms or 0) / 1000):
        found.append(f"Its last step was {duration(since)} ago.")
    found += [f"Notice: {one}" for one in entry.notices if entry.state == "running"]
    return found + ([f"Finish it with: {entry.resume_with}"] if entry.resume_with else [])


@dataclass(frozen=True)
class Listing:
    home: str
    entries: Sequence[Entry]
    older: int

    def __str__(self) -> str:
        if not self.entries:
            return f"No study in {self.home}. Start one with `paceline run SCRIPT`, or give --home."
        heading, *rows = table([["STUDY", "STATE", "STARTED", "PROGRESS", "RATE"], *map(_cells, self.entries)])
        lines = [heading]
        for row, entry in zip(rows, self.entries, strict=True):
            lines += [row, *(line for text in _remarks(entry) for line in plain.wrapped(text, "    "))]
        return printable("\n".join(lines + [f"And {self.older:,} older, in {self.home}."] * bool(self.older)))

    def to_markdown(self) -> str:
        return plain.fenced(str(self))

    def save_json(self, path: str | os.PathLike[str]) -> None:
        plain.save(plain.rounded({"schema": plain.SCHEMA, "command": "status", "studies": self.entries}), path, "")
