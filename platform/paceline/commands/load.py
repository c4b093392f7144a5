"""`paceline.load` and `paceline report`: analyse a stored study again."""

import importlib
import os
import traceback
from pathlib import Path
from typing import TextIO

from paceline.commands import conclusion
from paceline.core.errors import PacelineError
from paceline.core.saying import say
from paceline.report.result import Result
from paceline.report.tracking.writer import Writer
from paceline.storage.recording.info import Status
from paceline.storage.study import DEFAULT_HOME, Study
from paceline.study.engine.command import Command


def load(study: str | os.PathLike[str] | None = None, *, home: str | os.PathLike[str] | None = None) -> Result:
    """Analyse the recordings of a study again, by its name or folder; the latest by default.

    Nothing is run, and nothing is written.
    """
    return _analyse(Study.find(home or DEFAULT_HOME, study))


def report(name: str | os.PathLike[str] | None, home: str | None, out: TextIO | None) -> Result:
    """Print the analysis. If the study has ended, also rewrite its result and send MLflow whatever it lacks."""
    study = Study.find(home or DEFAULT_HOME, name)
    result = _analyse(study)
    if study.in_progress() or not os.access(study.folder, os.W_OK):
        if out is not None:
            say(str(result), out)
        return result
    study.tidy()
    status = _final_status(study)
    return conclusion.conclude(study, result._outcome, Writer(study.folder), out, status)


def command_of(study: Study) -> type[Command]:
    """Return the class that reads the study. It is found in the folder that has its command's name."""
    name = study.plan.command
    if name.isidentifier() and Path(__file__).with_name(name).is_dir():
        module = "result" if name == "run" else "command"  # run/command.py has to stay light
        importlib.import_module(f"{__package__}.{name}.{module}")
    for command in Command.__subclasses__():
        if command.name == name:
            return command
    raise PacelineError(f"This Paceline has no `{name}` command, so it cannot read the study. Upgrade it.")


def _analyse(study: Study) -> Result:
    try:
        command = command_of(study)(study)
        return Result(study, command.read())
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        # Damage that leaves a file well-formed shows only where its content is used.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise PacelineError(
            f"{study.folder} cannot be analysed ({error!r} at {os.path.basename(frame.filename)}:{frame.lineno}). "
            "If a file in it is damaged, restore it or run the study again; if not, that is a bug in Paceline."
        ) from error


def _final_status(study: Study) -> Status:
    ending = study.ending()
    if ending is not None:
        return ending.status
    if study.plan.command == "run":  # its watcher may have died after it saw the training end
        for info in study.infos().values():
            if info.status != Status.RUNNING:
                return info.status
    return Status.INTERRUPTED
