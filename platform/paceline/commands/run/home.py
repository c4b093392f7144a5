"""Find a place for the recording of a `run`. A home that is full or lost must never stop the training."""

import contextlib
import errno
import functools
import os
import shutil
import tempfile
from pathlib import Path

from paceline.cluster.runner.request import Request
from paceline.cluster.runner.run_file import RunFile
from paceline.commands.options import Invocation
from paceline.core import files
from paceline.probe.stream import say
from paceline.storage import gathering
from paceline.storage.recording.info import Start
from paceline.storage.recording.layout import NODE_PREFIX
from paceline.storage.study import Study, Unwritable

_MIN_FREE_BYTES = 256 << 10  # for the first steps
_ERRORS_OF_A_WRONG_PATH = (None, errno.ENOTDIR, errno.EEXIST, errno.ELOOP, errno.ENAMETOOLONG)
_RUN_FOLDER = Path("runs", "0001")


def is_mistyped(error: Unwritable) -> bool:
    """Return whether the home's path is wrong. Otherwise the home is out of order, which stops no training."""
    return error.number in _ERRORS_OF_A_WRONG_PATH


def open_study(request: Request, given: Invocation) -> tuple[Study, RunFile]:
    """Create the study in its home, or in a temporary one if that is out of order."""
    try:
        return _open_in(given.home, request, given)
    except Unwritable as error:
        if not is_mistyped(error):
            with contextlib.suppress(OSError, Unwritable):
                study, run_file = _open_in(tempfile.mkdtemp(prefix="paceline-"), request, given)
                say(f"{error.problem} It is recorded in {study.home} instead.")
                return study, run_file
        raise


def _open_in(home: str | os.PathLike[str], request: Request, given: Invocation) -> tuple[Study, RunFile]:
    """Create the study, or join the one that another node of the same job has created."""
    program = request.program
    create = functools.partial(Study.create, home, "run", program.name, [program.describe()], given.stored)
    rendezvous = gathering.shared_job_of(program, os.environ)
    if rendezvous:
        study, earlier_nodes = gathering.gather(home, rendezvous, create)
    else:
        study, earlier_nodes = create(), 0
    folder = study.folder / _RUN_FOLDER
    if earlier_nodes:
        folder /= f"{NODE_PREFIX}{earlier_nodes}"
    run_file = RunFile(request, folder, Start.PYTHON)
    try:
        run_file.folder.mkdir(parents=True, exist_ok=True)
        run_file.update()
        if shutil.disk_usage(study.folder).free < _MIN_FREE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    except OSError as error:
        shutil.rmtree(run_file.folder if earlier_nodes else study.folder, ignore_errors=True)
        raise Unwritable(home, error) from None
    return study, run_file


def is_first_node(run_file: RunFile) -> bool:
    """Return whether this node of the job came first. That one writes to MLflow, and gives the verdict."""
    return not run_file.folder.name.startswith(NODE_PREFIX)


def rescue(study: Study, run_file: RunFile) -> Study:
    """Return the study. If its home was removed or filled up, first move what is left of it to a temporary one."""
    try:
        run_file.update()
        files.write_json(study.folder / "study.json", study.plan)
        return study
    except FileNotFoundError:
        trouble = "was removed"
    except OSError as error:
        trouble = f"failed ({error.strerror})"
    folder = Path(tempfile.mkdtemp(prefix="paceline-"), "studies", study.name)
    with contextlib.suppress(OSError):
        shutil.copytree(study.folder, folder)
    run_file.folder = folder / _RUN_FOLDER
    run_file.folder.mkdir(parents=True, exist_ok=True)
    run_file.update(trouble=f"The home {study.home} {trouble} during the training, so the recording stops there.")
    files.write_json(folder / "study.json", study.plan)
    return Study(folder)
