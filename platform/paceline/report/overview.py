"""What the report of every study has, whatever its command: the common JSON fields, the notes and the footer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from paceline import __version__
from paceline.analysis.account import Account
from paceline.analysis.verdict import Verdict
from paceline.core import serial
from paceline.core.serial import Json
from paceline.report import accounting, gpu, shapes
from paceline.report.plain import pick
from paceline.report.sections import Footer, Heading, Headline, Medium, Notes, Paragraph, Report, Section
from paceline.storage.recording.recording import Recording
from paceline.storage.study import RunCounts, Study


@dataclass(frozen=True, kw_only=True)
class Overview:
    """A study, and the one recording that stands for it."""

    study: Study
    runs: RunCounts
    recording: Recording
    verdict: Verdict
    account: Account
    notes: Sequence[str]

    @property
    def workload(self) -> str:
        return self.study.plan.title


def study_report(
    overview: Overview,
    headline: Sequence[str],
    body: Sequence[Section],
    own_fields: Json,
    files: Mapping[str, bytes | None] | None = None,
) -> Report:
    """Put a command's sections between the headline and the footer, and its JSON fields over the common ones."""
    study, runs = overview.study, overview.runs
    kicker = f"Paceline {study.plan.command} · {study.name} · {runs.finished} of {runs.planned} runs finished"
    if runs.failed:
        kicker += f", {runs.failed} failed"
    footer = Footer(f"{_describe_environment(overview.recording)}; Paceline {__version__}.")
    sections = [Headline(headline[0], headline[1:]), *body, footer]
    fields = _common_fields(overview, headline[0]) | own_fields
    return Report(overview.workload, sections, fields, kicker=kicker, files=files or {})


def advice_sections(advice: Sequence[str]) -> list[Section]:
    """Lay out what to do next. A sentence that holds a command is not wrapped, so that it can be copied."""
    return [Paragraph(text, wrap="`" not in text, joined=index > 0) for index, text in enumerate(advice)]


def note_sections(notes: Sequence[str], opening: str = "") -> list[Section]:
    """Lay out the notes that end a report. Only the `opening` is wrapped, since the others may hold commands."""
    sections: list[Section] = []
    if opening:
        sections.append(Notes([opening], wrap=True))
    if notes:
        sections.append(Notes(notes, joined=bool(opening)))
    if not sections:
        return []
    return [Heading("Notes", media=Medium.HTML), *sections]


def notes_with_settings(overview: Overview) -> list[str]:
    """Return the notes, after what came of the user's settings."""
    effect = overview.recording.effect
    if overview.study.options.settings and effect:
        return [f"In effect: {effect}.", *overview.notes]
    return list(overview.notes)


def _describe_environment(recording: Recording) -> str:
    machine, versions = recording.info.machine, recording.process.versions or {}
    parts: list[str | None] = []
    if machine.cpu:
        parts.append(f"{machine.cpu}, {machine.cpus} CPUs")
    parts += [device.name for device in machine.gpus]
    parts += [f"{name} {versions[name]}" for name in ("python", "torch") if name in versions]
    parts.append(machine.system)
    return "; ".join(filter(None, parts))


def _common_fields(overview: Overview, verdict_text: str) -> Json:
    """Return the fields of every study's JSON. They may be added, never renamed; what was not measured is null."""
    study, verdict, account = overview.study, overview.verdict, overview.account
    return {
        "command": study.plan.command,
        "study": study.name,
        "workload": overview.workload,
        "verdict": verdict_text,
        **pick(verdict, "steps", "step_ms", "onset_step", "slowdown", "shape", "rate", "trainings", "phases"),
        "bound": account.bound,
        "account": [accounting.row_fields(row) for row in account.rows],
        "layers": account.layers,
        "more_work": shapes.describe_more_work(verdict.more_work) if verdict.more_work else None,
        "lines": [],
        "findings": [],
        "no_sign_of": [],
        "not_measured": [],
        "arms": [],
        "gpu": gpu.fields(overview.recording, None),
        "runs": overview.runs,
        "settings": {"asked": study.options.settings, "in_effect": overview.recording.effect},
        "environment": _environment_fields(overview),
        "notes": overview.notes,
    }


def _environment_fields(overview: Overview) -> Json:
    recording, workload = overview.recording, overview.study.plan.workloads[0]
    return {
        **serial.fields_of(recording.info.machine),
        **pick(recording.process, "versions", "pools", "interop_threads", "thread_variables", "niceness"),
        "script_sha256": workload.sha256,
        "git_commit": workload.git_commit,
    }
