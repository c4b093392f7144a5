"""`report`: analyse a stored study again."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, TextIO

from paceline.errors import PacelineError
from paceline.tracking.study import DEFAULT_HOME, Study

if TYPE_CHECKING:
    from paceline.outcome import Outcome
    from paceline.result import Result

_READERS = {
    "run": "single",
    "retrain": "retrainings",
    "diagnose": "diagnosis",
    "tune": "tuning",
    "compare": "comparison",
}


def reader_for(command: str) -> Callable[[Study], Outcome]:
    if command not in _READERS:
        raise PacelineError(f"This Paceline has no `{command}` command, so it cannot read the study. Upgrade it.")
    return importlib.import_module(f"paceline.studies.{_READERS[command]}").read  # type: ignore[no-any-return]


def load(study: str | os.PathLike[str] | None = None, *, home: str | os.PathLike[str] | None = None) -> Result:
    """Analyse the recordings of a study again, by its name or folder; the latest by default.

    Nothing is run, and nothing is written.
    """
    from paceline.result import Result

    found = Study.find(home or DEFAULT_HOME, study)
    return Result(found, reader_for(found.plan["command"])(found))


def report(name: str | os.PathLike[str] | None, home: str | None, out: TextIO | None) -> Result:
    """Print the analysis, and send MLflow whatever it lacks."""
    from paceline.result import Result
    from paceline.studies import ending
    from paceline.tracking.writer import Writer

    study = Study.find(home or DEFAULT_HOME, name)
    outcome = reader_for(study.plan["command"])(study)
    stored = study.result()
    if study.in_progress() or not os.access(study.folder, os.W_OK):
        result = Result(study, outcome)
        if out is not None:
            ending.say(str(result), out)
        return result
    status = stored["status"] if stored else "interrupted"
    return ending.conclude(study, outcome, Writer(study.folder), out, status)
