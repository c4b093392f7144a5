"""What every study does at its end: print its result, store it, and bring MLflow up to date."""

import contextlib
import importlib.util
import math
from typing import TextIO

from paceline.core import files, serial
from paceline.core.redaction import redact
from paceline.core.saying import say
from paceline.report import hints
from paceline.report.render import image
from paceline.report.result import Result
from paceline.report.sections import Chart, Medium, Report
from paceline.report.tracking import stores
from paceline.report.tracking.writer import Writer
from paceline.storage.recording.info import Status
from paceline.storage.study import Ending, Study

# After Ctrl+C the user is waiting. What MLflow has not got by then, `resume` sends.
_MLFLOW_WAIT_AFTER_INTERRUPT_SECONDS = 5


def conclude(study: Study, report: Report, writer: Writer, out: TextIO | None, status: Status) -> Result:
    """Print the result to `out`, unless that is None, and write the study's files."""
    result = Result(study, report)
    _tell(f"\n{result}\n", out)
    try:
        _write_files(study, report)
        _write_plot(study, report, out)
        page = study.folder / "report.html"
        page.write_text(result.to_html(), encoding="utf-8")
        files.write_json(study.folder / "result.json", result.to_dict() | serial.fields_of(Ending(status, str(result))))
        _tell(f"Report: {hints.shown(page)}    Compare runs: {hints.on_home('ui', study)}", out)
    except OSError as error:
        say(f"paceline: cannot store the result in {hints.shown(study.folder)}: {error.strerror}.")
    _update_mlflow(study, writer, math.inf)
    return result


def abandon(study: Study, writer: Writer, status: Status, reason: str) -> None:
    """Close a study that has no result, so that nothing stays RUNNING in MLflow."""
    with contextlib.suppress(OSError):
        files.write_json(study.folder / "result.json", Ending(status, redact(reason)))
    wait_seconds = _MLFLOW_WAIT_AFTER_INTERRUPT_SECONDS if status == Status.INTERRUPTED else math.inf
    _update_mlflow(study, writer, wait_seconds)


def _tell(text: str, out: TextIO | None) -> None:
    if out is not None:
        say(text, out)


def _write_files(study: Study, report: Report) -> None:
    for name, content in report.files.items():
        if content is None:
            (study.folder / name).unlink(missing_ok=True)
        else:
            (study.folder / name).write_bytes(content)


def _write_plot(study: Study, report: Report, out: TextIO | None) -> None:
    charts = [section for section in report.sections_for(Medium.IMAGE) if isinstance(section, Chart)]
    if charts and importlib.util.find_spec("matplotlib"):
        path = study.folder / "rate.png"
        image.save(charts[0], path, subject=report.title, font_cache=study.home / "cache")
        _tell(f"Plot: {hints.shown(path)}", out)


def _update_mlflow(study: Study, writer: Writer, wait_seconds: float) -> None:
    try:
        problem = writer.finish(wait_seconds)
    except KeyboardInterrupt:
        problem = "interrupted"
    if problem is not None:
        say(
            f"paceline: MLflow was not updated ({redact(problem)}). Nothing is lost: "
            f"`{hints.on_study('report', study)}` sends the runs later."
            + redact(stores.advice_for(study.home, problem))
        )
