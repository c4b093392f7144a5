"""`report`: analyse a stored study again."""

import importlib
import os
import traceback
from typing import TextIO

from paceline.commands import conclusion
from paceline.core.errors import PacelineError
from paceline.core.saying import say
from paceline.report.result import Result
from paceline.report.tracking.writer import Writer
from paceline.storage.recording.info import Status
from paceline.storage.study import DEFAULT_HOME, Study
from paceline.study.engine.command import Command


def command_of(study: Study) -> type[Command]:
    """The class that reads the study, from the folder of its command's name."""
    name = study.plan.command
    if name.isidentifier() and os.path.isdir(os.path.join(os.path.dirname(__file__), name)):
        importlib.import_module(f"{__package__}.{name}.{'result' if name == 'run' else 'command'}")
    for command in Command.__subclasses__():
        if command.name == study.plan.command:
            return command
    raise PacelineError(
        f"This Paceline has no `{study.plan.command}` command, so it cannot read the study. Upgrade it."
    )


def load(study: str | os.PathLike[str] | None = None, *, home: str | os.PathLike[str] | None = None) -> Result:
    """Analyse the recordings of a study again, by its name or folder; the latest by default.

    Nothing is run, and nothing is written.
    """
    return _analyse(Study.find(home or DEFAULT_HOME, study))


def _analyse(study: Study) -> Result:
    try:
        return Result(study, command_of(study)(study).read())
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        # Damage that leaves a file well-formed shows only where its content is used.
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise PacelineError(
            f"{study.folder} cannot be analysed ({error!r} at {os.path.basename(place.filename)}:{place.lineno}). "
            "If a file in it is damaged, restore it or run the study again; if not, that is a bug in Paceline."
        ) from error


def report(name: str | os.PathLike[str] | None, home: str | None, out: TextIO | None) -> Result:
    """Print the analysis, and send MLflow whatever it lacks."""
    study = Study.find(home or DEFAULT_HOME, name)
    result = _analyse(study)
    if study.in_progress() or not os.access(study.folder, os.W_OK):
        if out is not None:
            say(str(result), out)
        return result
    study.tidy()
    ended = [
        info.status for info in study.infos().values() if study.plan.command == "run" and info.status != Status.RUNNING
    ]
    status = stored.status if (stored := study.ending()) else next(iter(ended), Status.INTERRUPTED)
    return conclusion.conclude(study, result._outcome, Writer(study.folder), out, status)
