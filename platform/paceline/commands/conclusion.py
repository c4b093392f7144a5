"""What every study does at its end: print its result, store it, and bring MLflow up to date."""

import contextlib
import importlib.util
import math
from pathlib import Path
from typing import TextIO

from paceline.commands.fix.sections import PATCH_FILE
from paceline.core import files, serial
from paceline.core.redaction import redact
from paceline.core.saying import say
from paceline.report import hints
from paceline.report.outcome import Outcome
from paceline.report.plots import plot
from paceline.report.result import Result
from paceline.report.tracking import stores
from paceline.report.tracking.writer import Writer
from paceline.rules import settings_file
from paceline.storage.recording.info import Status
from paceline.storage.study import Ending, Study

# After Ctrl+C the user is waiting. What MLflow has not got by then, `resume` sends.
_MLFLOW_WAIT_AFTER_INTERRUPT_SECONDS = 5


def conclude(study: Study, outcome: Outcome, writer: Writer, out: TextIO | None, status: Status) -> Result:
    """Print the result to `out`, unless that is None, and write the study's files."""
    result = Result(study, outcome)
    _tell(f"\n{result}\n", out)
    try:
        _write_patch(study, outcome)
        _write_tuned_settings(outcome)
        _write_plot(study, outcome, out)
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


def _write_patch(study: Study, outcome: Outcome) -> None:
    if outcome.patch is None:
        (study.folder / PATCH_FILE).unlink(missing_ok=True)  # a resumed study may have withdrawn its patch
    else:
        Path(outcome.patch.path).write_bytes(outcome.patch.diff.text.encode("latin-1"))


def _write_tuned_settings(outcome: Outcome) -> None:
    if outcome.tuning is not None and outcome.tuning.settings_file:
        text = settings_file.to_toml(outcome.asked | outcome.tuning.best)
        Path(outcome.tuning.settings_file).write_text(text, encoding="utf-8")


def _write_plot(study: Study, outcome: Outcome, out: TextIO | None) -> None:
    has_curves = any(arm.curves or arm.step_curve for arm in outcome.arms)
    if has_curves and importlib.util.find_spec("matplotlib"):
        path = study.folder / "rate.png"
        plot(outcome, path)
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
