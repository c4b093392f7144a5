"""Write run.json: when the run starts, and again when it ends."""

import signal
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from paceline.cluster.runner.request import Request
from paceline.core import files, serial
from paceline.probe.events import clock
from paceline.probe.spec import FUNCTION_FILE, SPEC_FILE
from paceline.storage.recording.info import RunInfo, Start, Status

_FIRST_REAL_TIME_SIGNAL = 32  # from which on signals have no names


class RunFile:
    """A run's run.json, and the `RunInfo` that it holds."""

    def __init__(self, request: Request, folder: Path, start: Start) -> None:
        self.folder = folder
        self.info = RunInfo(
            workload=request.program.name,
            arm=request.arm,
            settings=request.change,
            placeholders=request.program.placeholders,
            imposed=str(request.program.conditions) or None,
            seed=request.seed,
            cores=request.cores,
            stored_labels=serial.encode(request.labels),
            start=start,
            started=time.time(),
            clock=clock(),
            status=Status.RUNNING,
        )

    def update(self, **fields: Any) -> None:
        self.info = replace(self.info, **fields)
        files.write_json(self.folder / "run.json", self.info)

    def finish(self, status: Status, exit_code: int | None, reason: str | None = None) -> None:
        if exit_code:
            reason = _describe_exit(exit_code)
        self.update(status=status, exit_code=exit_code, reason=reason, seconds=clock() - self.info.clock)
        for name in (SPEC_FILE, FUNCTION_FILE):
            (self.folder / name).unlink(missing_ok=True)


def _describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    number = -code
    if number not in signal.valid_signals() or number >= _FIRST_REAL_TIME_SIGNAL:
        return f"was killed by signal {number}"
    name = signal.Signals(number).name
    if name == "SIGKILL":
        return "was killed by SIGKILL (often the out-of-memory killer)"
    return f"was killed by {name}"
