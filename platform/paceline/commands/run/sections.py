"""The report of `run`."""

from paceline.probe.events import Limit
from paceline.report import accounting, examination, findings, hints
from paceline.report.examination import Examination
from paceline.report.overview import note_sections, notes_with_settings, study_report
from paceline.report.sections import Report
from paceline.storage.recording.info import Status
from paceline.storage.recording.recording import Recording
from paceline.storage.study import Study

_NOTABLE_UNPLACED_SHARE = 0.2  # with less, the account is good enough as it is


def build_report(examined: Examination) -> Report:
    body = [
        *accounting.sections(examined.account),
        *findings.sections(examined.findings),
        *examination.evidence_sections(examined, grown_in_terminal=True),
        *note_sections(notes_with_settings(examined)),
    ]
    fields = {
        "exit_code": examined.recording.info.exit_code,
        "notices": examined.study.notices(),
        **examination.fields(examined),
    }
    return study_report(examined, examination.headline(examined), body, fields)


def on_ending(study: Study, recording: Recording) -> list[str]:
    """Return a note if the recording does not reach the training's own end."""
    info = recording.info
    if info.status == Status.RUNNING:
        state = "It is still running" if study.in_progress() else "Its end was not seen, as Paceline's watcher died"
        return [f"{state}; this covers what has been recorded."]
    if not recording.finished:
        was_interrupted = info.status == Status.INTERRUPTED and info.exit_code is not None
        how = "was interrupted" if was_interrupted else info.reason
        coverage = "; this covers the steps until then" if recording.step_count else ""
        return [f"It {how}{coverage}."]
    if recording.stopped_by:
        option = "--steps" if recording.stopped_by == Limit.STEPS else "--budget"
        return [f"It was cut short by {option}."]
    return []


def on_testing(study: Study, recording: Recording) -> str:
    return f"`{_diagnose_command(study, recording)}` tests these suspects.{hints.about_secrets(study)}"


def on_unplaced_time(study: Study, recording: Recording, unplaced_share: float) -> list[str]:
    if unplaced_share < _NOTABLE_UNPLACED_SHARE:
        return []
    return [
        f"{unplaced_share:.0%} of the time is in stretches of Python too short for `run` to tell their lines. "
        f"`{_diagnose_command(study, recording)}` can.{hints.about_secrets(study)}"
    ]


def _diagnose_command(study: Study, recording: Recording) -> str:
    command = hints.on_workload("diagnose", study, "--from", study.name)
    return command or f"paceline.diagnose({recording.info.workload}, from_run={str(study.folder)!r})"
