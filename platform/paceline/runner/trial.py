"""One run of a study: a fresh process with no terminal, forked where that is faithful."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Mapping
from pathlib import Path

from paceline.probe.template import NOT_FAITHFUL
from paceline.redaction import redact
from paceline.runner import guarding, neighbours
from paceline.runner import request as requests
from paceline.runner.hardware import HardwareSampler, describe_machine
from paceline.runner.request import Request, RunFile
from paceline.runner.warm import Fork, Warm
from paceline.runner.watch import Watch

_FIRST_SAMPLE_SECONDS = 0.1
_MOST_OUTPUT_BYTES = 4 << 20
_KEPT_OUTPUT_BYTES = 64 << 10


class _Cold:
    def __init__(self, command: list[str], cwd: str, environment: Mapping[str, str], out: int, err: int):
        self._process = subprocess.Popen(
            command,
            cwd=cwd,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            start_new_session=True,
            preexec_fn=requests.dying_with_parent(),
        )
        self.pid = self._process.pid
        self._waiter = threading.Thread(target=self._process.wait, daemon=True)
        self._waiter.start()

    def wait(self, seconds: float) -> int | None:
        self._waiter.join(seconds)
        return self._process.returncode

    def close(self) -> None:
        if os.name == "posix":
            with contextlib.suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
        self._process.kill()
        self._waiter.join()


def run_trial(request: Request, folder: Path, environment: Mapping[str, str], warm: Warm | None) -> None:
    """Leave a recording in `folder`, however the run ends."""
    if warm is not None and warm.is_faithful_for(request.program):
        with contextlib.suppress(ConnectionError, FileNotFoundError):
            if _attempt(request, folder, environment, warm) != NOT_FAITHFUL:
                return
    _attempt(request, folder, environment, None)


def _attempt(request: Request, folder: Path, environment: Mapping[str, str], warm: Warm | None) -> int | None:
    guarding.remove_scratch(folder)
    folder.mkdir(parents=True)
    program = request.program
    guard = guarding.choose(environment)
    spec = requests.write_spec(request, folder, trial=True, guard=guard)
    environment = requests.with_probe(requests.with_settings(environment, request.overrides))
    run_file = RunFile(request, folder, "fork" if warm else "cold")
    outputs = [folder / "stdout.txt", folder / "stderr.txt"]
    process: Fork | _Cold
    with outputs[0].open("ab") as out, outputs[1].open("ab") as err:
        if warm is not None:
            order = {"spec": spec, "cwd": program.cwd, "environment": environment}
            process = Fork(warm, order, out.fileno(), err.fileno())
        else:
            command = [program.python, "-c", requests.LAUNCH, spec]
            process = _Cold(command, program.cwd, environment, out.fileno(), err.fileno())
    with contextlib.closing(process), neighbours.beside(request):
        watch, objection = Watch(request, folder, process.pid), None
        sampler = HardwareSampler(folder / "hardware.csv", process.pid)
        run_file.update(
            guard=guard, machine=describe_machine(sampler.gpus), cold_start_seconds=warm and warm.cold_start_seconds
        )
        sampler.sample()
        pause = _FIRST_SAMPLE_SECONDS
        while objection is None and (code := process.wait(pause)) is None:
            objection, pause = watch.objection(sampler.sample()), sampler.pause
            for output in outputs:
                _keep_end(output, _MOST_OUTPUT_BYTES)
    guarding.remove_scratch(folder / "scratch")
    for output in outputs:
        _keep_end(output, _KEPT_OUTPUT_BYTES)
        if text := output.read_text(errors="replace"):
            output.write_text(redact(text, environment))
    run_file.content["other_cores"] = watch.other_cores
    if objection is not None:
        run_file.finish(objection[0], None, objection[1])
    else:
        run_file.finish("failed" if code else "finished", code, requests.explain_exit(code) if code else None)
    return code


def _keep_end(path: Path, limit: int) -> None:
    if path.stat().st_size > limit:
        with path.open("r+b") as file:
            file.seek(-_KEPT_OUTPUT_BYTES, os.SEEK_END)
            end = file.read(_KEPT_OUTPUT_BYTES)
            file.seek(0)
            file.write(end)
            file.truncate()
