"""`run`: the user's real training, recorded."""

from __future__ import annotations

import contextlib
import errno
import functools
import importlib
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, Unpack

from paceline.cluster.runner import neighbours
from paceline.cluster.runner.gpus import Gpus
from paceline.cluster.runner.request import Request
from paceline.cluster.runner.run_file import RunFile
from paceline.commands import options as shared
from paceline.commands.run import foreground
from paceline.core import files
from paceline.core.errors import PacelineError, UsageError
from paceline.core.redaction import redact
from paceline.core.workload.prepare import WorkloadLike, prepare
from paceline.probe.stream import say
from paceline.report import hints
from paceline.report.tracking.writer import Writer
from paceline.storage import gathering
from paceline.storage.recording.info import RunInfo, Start, Status
from paceline.storage.recording.layout import NODE_PREFIX
from paceline.storage.study import Study, Unwritable

if TYPE_CHECKING:
    from paceline.commands.run.notifier import Notifier
    from paceline.report.result import Result

# A training shorter than this is never disturbed; MLflow hears of it when it has ended.
_QUIET_SECONDS = 10.0
# An update takes a quarter of a second of a core, so they grow rarer, up to this.
_UPDATE_SECONDS, _SETTLED_UPDATE_SECONDS = 20.0, 600.0
_OTHER_NODES_SECONDS = 15
_LEAST_ROOM_BYTES = 256 << 10  # for the first steps
# With these the home is wrongly typed. With any other error it is out of order, which stops no training.
_MISTYPED = (None, errno.ENOTDIR, errno.EEXIST, errno.ELOOP, errno.ENAMETOOLONG)


class _Background(foreground.BackgroundWork):
    """Does Paceline's own start-up while the script imports torch, then gives notices and updates MLflow."""

    def __init__(self, study: Study, run_file: RunFile, *, quiet: bool) -> None:
        self._study, self._run_file, self._quiet = study, run_file, quiet
        self._notifier: Notifier | None = None
        self._next_update = self._quiet_until = _QUIET_SECONDS
        self.writer: Writer | None = None
        self.imports = threading.Thread(target=self._import, daemon=True)

    def _import(self) -> None:
        importlib.import_module("paceline.commands.load")
        from paceline.commands.run.notifier import Notifier  # heavy

        self._notifier = Notifier(self._study, self._run_file.folder, quiet=self._quiet)

    def start(self) -> list[int]:
        self.imports.start()
        self.writer = Writer(self._study.folder, idle=True)
        return [self.writer.pid]

    def training_for(self, seconds: float) -> None:
        assert self.writer is not None
        try:
            if self._notifier is not None and self._notifier.check():
                self._next_update = self._quiet_until = 0.0
        except Exception as error:  # the hardware is still to be sampled
            self._notifier = None
            if not isinstance(error, (OSError, PacelineError)):  # a lost home has its own note
                self._run_file.info = replace(self._run_file.info, trouble=f"Notices stopped early ({error!r}).")
        if seconds < self._quiet_until:
            self.writer.pause()
            return
        self.writer.resume()
        if seconds >= self._next_update and self.writer.wait(0):
            self.writer.request()
            self._next_update = seconds + min(max(_UPDATE_SECONDS, 2 * seconds), _SETTLED_UPDATE_SECONDS)


def run(workload: WorkloadLike, **options: Unpack[shared.Shared]) -> Result:
    """Run a training once, as `python` would, and say how it went.

    Its output, files and exit code are its own; a failure is reported in `result.exit_code`,
    not raised. Ray is not used.

        result = paceline.run("train.py", settings={"threads": 1})
        print(result.shape, result.slowdown)
    """
    request, checked = _request(workload, options)
    study, run_file = _open_study(request, checked)
    if _is_a_further_node(run_file):
        foreground.run_as_child(request, run_file, foreground.BackgroundWork())
        return importlib.import_module("paceline.commands.load").load(study.folder)  # type: ignore[no-any-return]
    background = _Background(study, run_file, quiet=checked.quiet)
    with study.driven(insist=False):
        with neighbours.beside(request):
            foreground.run_as_child(request, run_file, background)
        return _conclude(study, run_file, background, checked.quiet)


def run_in_place(
    workload: WorkloadLike, deliver: Callable[[Result], None], options: shared.Shared, *, notices: bool
) -> NoReturn:
    """`run` for the command line. This process becomes the training, and its watcher calls `deliver`."""
    request, checked = _request(workload, options)
    try:
        study, run_file = _open_study(request, checked)
    except Unwritable as error:
        if error.number in _MISTYPED:
            raise
        say(f"{error} It trains unrecorded.")
        foreground.become_training(request, Path(os.devnull), "", None)
    report_command = hints.on_study("report", study)

    def watcher(training: foreground.Training) -> None:
        background = _Background(study, run_file, quiet=not notices)
        try:
            if _is_a_further_node(run_file):
                foreground.watch(training, run_file, foreground.BackgroundWork())
                return
            with study.driven(insist=False):
                with neighbours.beside(request):
                    foreground.watch(training, run_file, background)
                deliver(_conclude(study, run_file, background, checked.quiet))
        except PacelineError as error:
            say(redact(str(error)))
        except Exception as error:  # nobody is left to catch it, and the training's own stderr must stay clean
            say(f"no verdict ({type(error).__name__}: {redact(str(error))}). Try: {report_command}")
        finally:
            training.release()

    foreground.become_training(request, run_file.folder, report_command, watcher)


def _is_a_further_node(run_file: RunFile) -> bool:
    """The one that came first writes to MLflow, and gives the verdict."""
    return run_file.folder.name.startswith(NODE_PREFIX)


def _await_other_nodes(run_file: RunFile) -> None:
    deadline = time.monotonic() + _OTHER_NODES_SECONDS
    for path in run_file.folder.glob(f"{NODE_PREFIX}*/run.json"):
        while files.read_json(path, RunInfo).status == Status.RUNNING and time.monotonic() < deadline:
            time.sleep(0.1)


def _request(workload: WorkloadLike, options: shared.Shared) -> tuple[Request, shared.Invocation]:
    program = prepare(workload)
    checked = shared.check(options, [program])
    if checked.options.address:
        raise UsageError("`run` trains on this machine and uses no Ray. Leave out --address.")
    if options.get("max_memory") or options.get("hang_after"):
        raise UsageError("`run` never ends a real training. Leave out --max-memory and --hang-after.")
    if options.get("allow_hosts"):
        raise UsageError("`run` leaves the network of a real training open. Leave out --allow-host.")
    if options.get("gpus") is not None or options.get("nodes"):
        raise UsageError("`run` trains where it is started. Give the numbers of ranks and nodes to the launcher.")
    change, steps, seconds = checked.options.settings, checked.options.steps, checked.options.budget
    _check_device(str(change.get("device", "cpu")))
    return Request(program=program, arm="as it is", change=change, steps=steps, seconds=seconds).with_secrets(), checked


def _open_study(request: Request, options: shared.Invocation) -> tuple[Study, RunFile]:
    def open_in(home: str | os.PathLike[str]) -> tuple[Study, RunFile]:
        program, meeting = request.program, gathering.meeting_of(request.program, os.environ)
        create = functools.partial(Study.create, home, "run", program.name, [program.describe()], options.stored)
        study, earlier = gathering.gather(home, meeting, create) if meeting else (create(), 0)
        folder = study.folder / "runs" / "0001"
        run_file = RunFile(request, folder / f"{NODE_PREFIX}{earlier}" if earlier else folder, Start.PYTHON)
        try:
            run_file.folder.mkdir(parents=True, exist_ok=True)
            run_file.update()
            if shutil.disk_usage(study.folder).free < _LEAST_ROOM_BYTES:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        except OSError as error:
            shutil.rmtree(run_file.folder if earlier else study.folder, ignore_errors=True)
            raise Unwritable(home, error) from None
        return study, run_file

    try:
        return open_in(options.home)
    except Unwritable as error:
        if error.number not in _MISTYPED:
            with contextlib.suppress(OSError, Unwritable):
                opened = open_in(tempfile.mkdtemp(prefix="paceline-"))
                say(f"{error.problem} It is recorded in {opened[0].home} instead.")
                return opened
        raise


def _rescued(study: Study, run_file: RunFile) -> Study:
    """If its home was removed or filled up during the training, what is left of it moves to a temporary one."""
    try:
        run_file.update()
        files.write_json(study.folder / "study.json", study.plan)
        return study
    except OSError as error:
        trouble = "was removed" if isinstance(error, FileNotFoundError) else f"failed ({error.strerror})"
    folder = Path(tempfile.mkdtemp(prefix="paceline-"), "studies", study.name)
    with contextlib.suppress(OSError):
        shutil.copytree(study.folder, folder)
    run_file.folder = folder / "runs" / "0001"
    run_file.folder.mkdir(parents=True, exist_ok=True)
    run_file.update(trouble=f"The home {study.home} {trouble} during the training, so the recording stops there.")
    files.write_json(folder / "study.json", study.plan)
    return Study(folder)


def _conclude(study: Study, run_file: RunFile, background: _Background, quiet: bool) -> Result:
    if background.imports.is_alive():
        background.imports.join()

    from paceline.commands.conclusion import conclude
    from paceline.commands.run.result import Run  # heavy

    _await_other_nodes(run_file)
    try:
        kept = _rescued(study, run_file)
    except OSError as error:
        raise PacelineError(f"The training has ended, but its recording cannot be kept: {error.strerror}.") from None
    if background.writer is not None and kept is not study:
        background.writer.kill()
    writer = (kept is study and background.writer) or Writer(kept.folder)
    return conclude(kept, Run(kept).read(), writer, None if quiet else sys.stderr, run_file.info.status)


def _check_device(device: str) -> None:
    if device == "mps" and sys.platform != "darwin":
        raise UsageError("device=mps needs a Mac. Choose cpu or cuda.")
    if device.startswith("cuda"):
        present = [f"cuda:{gpu.index}" for gpu in Gpus().describe()]
        if (device if ":" in device else "cuda:0") not in present:
            raise UsageError(
                f"device={device} was asked for, but the devices here are: {', '.join(['cpu', *present])}."
            )
