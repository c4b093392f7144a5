"""`paceline attach`: observe a training that is already running.

Nothing here imports numpy, pandas or torch: loading them would slow that training.
"""

import os
import shlex
import sys

from paceline.commands.attach import observe, processes
from paceline.commands.attach.findings import analyse_snapshot
from paceline.commands.attach.sections import Attached, list_trainings
from paceline.core.errors import UsageError
from paceline.report.rendered import RenderedReport

_DEFAULT_SECONDS = 8.0
_MIN_SECONDS = 1
_MAX_SECONDS = 3600


def attach(pid: int | None, seconds: float | None) -> RenderedReport:
    """Sample the training that a process belongs to. With no pid, list the trainings to choose from."""
    if sys.platform != "linux":
        raise UsageError("`attach` needs Linux. Elsewhere, start the training with `paceline run`.")
    if seconds is not None and not _MIN_SECONDS <= seconds <= _MAX_SECONDS:
        raise UsageError(f"--seconds must be from {_MIN_SECONDS} to {_MAX_SECONDS:,}, not {seconds:g}.")
    if pid is None:
        return RenderedReport(list_trainings(processes.candidates()))
    root_process = processes.top_of(pid)
    started = processes.how_started(root_process)
    retry_command = shlex.join([os.path.abspath(sys.executable), "-m", "paceline", "attach", str(pid)])
    snapshot = observe.take_snapshot(root_process, seconds or _DEFAULT_SECONDS, retry_command)
    return RenderedReport(Attached(analyse_snapshot(snapshot), started).report())
