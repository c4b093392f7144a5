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


class RunFile:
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
        reason = _explain(exit_code) if exit_code else reason
        self.update(status=status, exit_code=exit_code, reason=reason, seconds=clock() - self.info.clock)
        for name in (SPEC_FILE, FUNCTION_FILE):
            (self.folder / name).unlink(missing_ok=True)


def _explain(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    name = signal.Signals(-code).name if -code in signal.valid_signals() and -code < 32 else f"signal {-code}"
    return f"was killed by {name}" + (" (often the out-of-memory killer)" if name == "SIGKILL" else "")
