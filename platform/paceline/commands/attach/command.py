"""`attach`: a look at a training that is already running. It imports nothing heavy, which would slow that training."""

import os
import shlex
import sys

from paceline.commands.attach import observe as looking
from paceline.commands.attach import processes as running
from paceline.commands.attach.findings import sighted
from paceline.commands.attach.sections import Attached, Candidates
from paceline.core.errors import UsageError

_USUAL_SECONDS, _LIMITS = 8.0, (1, 3600)


def attach(pid: int | None, seconds: float | None) -> Attached | Candidates:
    if sys.platform != "linux":
        raise UsageError("`attach` needs Linux. Elsewhere, start the training with `paceline run`.")
    if seconds is not None and not _LIMITS[0] <= seconds <= _LIMITS[1]:
        raise UsageError(f"--seconds must be from {_LIMITS[0]} to {_LIMITS[1]:,}, not {seconds:g}.")
    if pid is None:
        return Candidates(running.candidates())
    top = running.top_of(pid)
    started = running.how_started(top)
    again = shlex.join([os.path.abspath(sys.executable), "-m", "paceline", "attach", str(pid)])
    return Attached(sighted(looking.look(top, seconds or _USUAL_SECONDS, again)), started)
