"""The report of `status`: a table with one row for each study."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from paceline.core.units import duration, ms, number
from paceline.report.sections import Column, Paragraph, Report, Section, Table
from paceline.report.words import counted
from paceline.storage.recording.info import Status

_COLUMNS = [Column(title) for title in ("STUDY", "STATE", "STARTED", "PROGRESS", "RATE")]
# A pause since the last step is mentioned once it is longer than both of these.
_NOTABLE_PAUSE_SECONDS = 10
_NOTABLE_PAUSE_STEPS = 3


@dataclass(frozen=True, kw_only=True)
class StudySummary:
    """One study in the list. Its fields are those of the JSON output."""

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

    @property
    def is_running(self) -> bool:
        return self.state == Status.RUNNING


def build_report(home: str, summaries: Sequence[StudySummary], unlisted_count: int) -> Report:
    sections: list[Section] = []
    if summaries:
        rows = [_row(summary) for summary in summaries]
        sections.append(Table(_COLUMNS, rows, row_notes=[_notes(summary) for summary in summaries]))
        if unlisted_count:
            sections.append(Paragraph(f"And {unlisted_count:,} older, in {home}.", joined=True))
    else:
        sections.append(Paragraph(f"No study in {home}. Start one with `paceline run SCRIPT`, or give --home."))
    return Report("status", sections, {"command": "status", "studies": summaries}, preformatted=True)


def _row(summary: StudySummary) -> list[str]:
    started = "-"
    if summary.started is not None:
        started = f"{duration(max(0.0, time.time() - summary.started))} ago"
    return [summary.study, summary.state.replace("_", " "), started, _progress(summary), _rate(summary)]


def _progress(summary: StudySummary) -> str:
    if summary.command == "run":
        done, unit = summary.steps, "step"
    else:
        done, unit = summary.runs, "run"
    text = "-" if done is None else counted(done, unit)
    if summary.seconds is not None:
        text += f" in {duration(summary.seconds)}"
    if summary.budget and summary.is_running:
        text += f" of at most {duration(summary.budget)}"
    return text


def _rate(summary: StudySummary) -> str:
    parts = []
    if summary.rate:
        parts.append(f"{number(summary.rate)} samples/s")
    if summary.step_ms:
        parts.append(f"{ms(summary.step_ms)} a step")
    return ", ".join(parts) or "-"


def _notes(summary: StudySummary) -> list[str]:
    notes = []
    if summary.verdict:
        notes.append(f"So far: {summary.verdict}" if summary.is_running else summary.verdict)
    pause_seconds = summary.seconds_since_step or 0
    step_seconds = (summary.step_ms or 0) / 1000
    if pause_seconds > max(_NOTABLE_PAUSE_SECONDS, _NOTABLE_PAUSE_STEPS * step_seconds):
        notes.append(f"Its last step was {duration(pause_seconds)} ago.")
    if summary.is_running:
        notes += [f"Notice: {notice}" for notice in summary.notices]
    if summary.resume_with:
        notes.append(f"Finish it with: {summary.resume_with}")
    return notes
