"""What every study does at its end: store the result, say it, and bring MLflow up to date."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import sys
from typing import TYPE_CHECKING, TextIO

from paceline import files
from paceline.tracking.study import DEFAULT_HOME, Study
from paceline.tracking.writer import Writer

if TYPE_CHECKING:
    from paceline.outcome import Outcome
    from paceline.result import Result


def say(text: str, stream: TextIO | None = None) -> None:
    stream = stream or sys.stderr
    encoding = stream.encoding or "utf-8"
    with contextlib.suppress(OSError):  # a closed pipe or terminal must not cost the recording
        print(text.encode(encoding, "replace").decode(encoding), file=stream, flush=True)


def _shown(path: os.PathLike[str]) -> str:
    inside = os.fspath(path).startswith(os.getcwd() + os.sep)
    return os.path.relpath(path) if inside else os.fspath(path)


def home_option(study: Study) -> str:
    home = _shown(study.home)
    return "" if home == DEFAULT_HOME else f" --home {shlex.quote(home)}"


def conclude(study: Study, outcome: Outcome, writer: Writer, out: TextIO | None, status: str) -> Result:
    from paceline.result import Result

    result = Result(study, outcome)
    if out is not None:
        say(f"\n{result}\n", out)
    try:
        if any(arm.curves for arm in outcome.arms):
            from paceline.report.plots import plot_retrainings

            plot_retrainings(outcome, study.folder / "rate.png")
            if out is not None:
                say(f"Plot: {_shown(study.folder / 'rate.png')}", out)
        files.write_json(study.folder / "result.json", {**result.to_dict(), "text": str(result), "status": status})
    except OSError as error:
        say(f"paceline: cannot store the result in {_shown(study.folder)}: {error.strerror}.")
    if out is not None:
        say(f"Recordings: {_shown(study.folder)}    Compare runs: paceline ui{home_option(study)}", out)
    update_mlflow(study, writer)
    return result


def abandon(study: Study, writer: Writer, status: str, reason: str) -> None:
    """Close a study that has no result, so that nothing stays RUNNING in MLflow."""
    with contextlib.suppress(OSError):
        files.write_json(study.folder / "result.json", {"text": reason, "status": status})
    update_mlflow(study, writer)


def update_mlflow(study: Study, writer: Writer) -> None:
    try:
        problem = writer.finish()
    except KeyboardInterrupt:
        problem = "interrupted"
    if problem is not None:
        problem = re.sub(r"://[^/\s]*@", "://", problem)
        say(
            f"paceline: MLflow was not updated ({problem}). Nothing is lost: "
            f"`paceline report{home_option(study)} {study.name}` sends the runs later."
        )
