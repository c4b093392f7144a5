"""What every study does at its end: store the result, say it, and bring MLflow up to date."""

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
from paceline.report.hints import shown
from paceline.report.outcome import Outcome
from paceline.report.plots import plot
from paceline.report.result import Result
from paceline.report.tracking import stores
from paceline.report.tracking.writer import Writer
from paceline.rules import parsing
from paceline.storage.recording.info import Status
from paceline.storage.study import Ending, Study

_INTERRUPTED_SECONDS = 5


def conclude(study: Study, outcome: Outcome, writer: Writer, out: TextIO | None, status: Status) -> Result:
    result = Result(study, outcome)
    if out is not None:
        say(f"\n{result}\n", out)
    try:
        if outcome.patch is not None:
            Path(outcome.patch.path).write_bytes(outcome.patch.diff.text.encode("latin-1"))
        else:  # one that a longer study no longer stands by
            (study.folder / PATCH_FILE).unlink(missing_ok=True)
        if outcome.tuning is not None and outcome.tuning.settings_file:
            text = parsing.to_toml(outcome.asked | outcome.tuning.best)
            Path(outcome.tuning.settings_file).write_text(text, encoding="utf-8")
        if any(arm.curves or arm.step_curve for arm in outcome.arms) and importlib.util.find_spec("matplotlib"):
            plot(outcome, study.folder / "rate.png")
            if out is not None:
                say(f"Plot: {shown(study.folder / 'rate.png')}", out)
        (study.folder / "report.html").write_text(result.to_html(), encoding="utf-8")
        files.write_json(study.folder / "result.json", result.to_dict() | serial.fields_of(Ending(status, str(result))))
        if out is not None:
            say(f"Report: {shown(study.folder / 'report.html')}    Compare runs: {hints.on_home('ui', study)}", out)
    except OSError as error:
        say(f"paceline: cannot store the result in {shown(study.folder)}: {error.strerror}.")
    update_mlflow(study, writer)
    return result


def abandon(study: Study, writer: Writer, status: Status, reason: str) -> None:
    """Close a study that has no result, so that nothing stays RUNNING in MLflow."""
    with contextlib.suppress(OSError):
        files.write_json(study.folder / "result.json", Ending(status, redact(reason)))
    # After Ctrl+C the user is waiting; what is not sent by then, `resume` sends.
    update_mlflow(study, writer, _INTERRUPTED_SECONDS if status == Status.INTERRUPTED else math.inf)


def update_mlflow(study: Study, writer: Writer, seconds: float = math.inf) -> None:
    try:
        problem = writer.finish(seconds)
    except KeyboardInterrupt:
        problem = "interrupted"
    if problem is not None:
        say(
            f"paceline: MLflow was not updated ({redact(problem)}). Nothing is lost: "
            f"`{hints.on_study('report', study)}` sends the runs later." + redact(stores.way_out(study.home, problem))
        )
