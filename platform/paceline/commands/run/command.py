"""`run`: the user's real training, recorded.

The script waits for all that this module imports. So whatever only the watcher needs is imported where it is used.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, Unpack

from paceline.cluster.runner import neighbours
from paceline.cluster.runner.request import Request
from paceline.cluster.runner.run_file import RunFile
from paceline.commands.options import Invocation, SharedOptions, check_options
from paceline.commands.run import foreground, home
from paceline.commands.run.watching import BackgroundWork, Training, watch
from paceline.core import files
from paceline.core.errors import PacelineError, UsageError
from paceline.core.redaction import redact
from paceline.core.workload.prepare import WorkloadLike, prepare
from paceline.probe.stream import say
from paceline.report import hints
from paceline.storage.recording.info import RunInfo, Status
from paceline.storage.recording.layout import NODE_PREFIX
from paceline.storage.study import Study, Unwritable

if TYPE_CHECKING:
    from paceline.commands.run.background import LiveReporting
    from paceline.report.result import Result

_OTHER_NODES_WAIT_SECONDS = 15  # the nodes of a job end at about the same time
_OTHER_NODES_POLL_SECONDS = 0.1


def run(workload: WorkloadLike, **options: Unpack[SharedOptions]) -> Result:
    """Run a training once, as `python` would, and say how it went.

    Its output, files and exit code are its own; a failure is reported in `result.exit_code`,
    not raised. Ray is not used.

        result = paceline.run("train.py", settings={"threads": 1})
        print(result.shape, result.slowdown)
    """
    request, given = _make_request(workload, options)
    study, run_file = home.open_study(request, given)
    if not home.is_first_node(run_file):
        foreground.run_as_child(request, run_file, BackgroundWork())
        from paceline.commands.load import load

        return load(study.folder)
    reporting = _live_reporting(study, run_file, quiet=given.quiet)
    with study.driven(insist=False):
        with neighbours.running_beside(request):
            foreground.run_as_child(request, run_file, reporting)
        return _conclude(study, run_file, reporting, quiet=given.quiet)


def run_in_place(
    workload: WorkloadLike, deliver: Callable[[Result], None], options: SharedOptions, *, notices: bool
) -> NoReturn:
    """`run` for the command line. This process becomes the training, and its watcher calls `deliver`."""
    request, given = _make_request(workload, options)
    try:
        study, run_file = home.open_study(request, given)
    except Unwritable as error:
        if home.is_mistyped(error):
            raise
        say(f"{error} It trains unrecorded.")
        foreground.become_training(request, Path(os.devnull), "", None)
    report_command = hints.on_study("report", study)

    def watcher(training: Training) -> None:
        try:
            if not home.is_first_node(run_file):
                watch(training, run_file, BackgroundWork())
                return
            with study.driven(insist=False):
                reporting = _live_reporting(study, run_file, quiet=not notices)
                with neighbours.running_beside(request):
                    watch(training, run_file, reporting)
                deliver(_conclude(study, run_file, reporting, quiet=given.quiet))
        except PacelineError as error:
            say(redact(str(error)))
        except Exception as error:  # nobody is left to catch it, and the training's own stderr must stay clean
            say(f"no verdict ({type(error).__name__}: {redact(str(error))}). Try: {report_command}")
        finally:
            training.release()

    foreground.become_training(request, run_file.folder, report_command, watcher)


def _make_request(workload: WorkloadLike, options: SharedOptions) -> tuple[Request, Invocation]:
    program = prepare(workload)
    given = check_options(options, [program])
    _refuse_trial_options(options)
    settings = given.options.settings
    _check_device(str(settings.get("device", "cpu")))
    request = Request(
        program=program, arm="as it is", change=settings, steps=given.options.steps, seconds=given.options.budget
    )
    return request.with_secrets(), given


def _refuse_trial_options(options: SharedOptions) -> None:
    if options.get("address"):
        raise UsageError("`run` trains on this machine and uses no Ray. Leave out --address.")
    if options.get("max_memory") or options.get("hang_after"):
        raise UsageError("`run` never ends a real training. Leave out --max-memory and --hang-after.")
    if options.get("allow_hosts"):
        raise UsageError("`run` leaves the network of a real training open. Leave out --allow-host.")
    if options.get("gpus") is not None or options.get("nodes"):
        raise UsageError("`run` trains where it is started. Give the numbers of ranks and nodes to the launcher.")


def _check_device(device: str) -> None:
    if device == "mps" and sys.platform != "darwin":
        raise UsageError("device=mps needs a Mac. Choose cpu or cuda.")
    if not device.startswith("cuda"):
        return
    from paceline.cluster.runner.gpus import Gpus

    present = [f"cuda:{gpu.index}" for gpu in Gpus().describe()]
    wanted = device if ":" in device else "cuda:0"
    if wanted not in present:
        raise UsageError(f"device={device} was asked for, but the devices here are: {', '.join(['cpu', *present])}.")


def _live_reporting(study: Study, run_file: RunFile, *, quiet: bool) -> LiveReporting:
    from paceline.commands.run.background import LiveReporting

    return LiveReporting(study, run_file, quiet=quiet)


def _conclude(study: Study, run_file: RunFile, reporting: LiveReporting, *, quiet: bool) -> Result:
    reporting.wait_for_imports()

    from paceline.commands.conclusion import conclude
    from paceline.commands.run.result import Run
    from paceline.report.tracking.writer import Writer

    _wait_for_other_nodes(run_file)
    try:
        kept_study = home.rescue(study, run_file)
    except OSError as error:
        raise PacelineError(f"The training has ended, but its recording cannot be kept: {error.strerror}.") from None
    writer = reporting.writer
    if writer is not None and kept_study is not study:  # it reads the lost home
        writer.kill()
        writer = None
    if writer is None:
        writer = Writer(kept_study.folder)
    return conclude(kept_study, Run(kept_study).read(), writer, None if quiet else sys.stderr, run_file.info.status)


def _wait_for_other_nodes(run_file: RunFile) -> None:
    deadline = time.monotonic() + _OTHER_NODES_WAIT_SECONDS
    for path in run_file.folder.glob(f"{NODE_PREFIX}*/run.json"):
        while files.read_json(path, RunInfo).status == Status.RUNNING and time.monotonic() < deadline:
            time.sleep(_OTHER_NODES_POLL_SECONDS)
