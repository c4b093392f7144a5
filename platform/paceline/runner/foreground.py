"""The user's real training: a real `python SCRIPT`, with this process's terminal and signals."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Protocol

from paceline.probe.spec import ENVIRONMENT_KEY
from paceline.probe.stream import clock
from paceline.runner import request as requests
from paceline.runner.request import Request, RunFile

_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_START_POLL_SECONDS = 0.02
_SETTLED_SECONDS = 10  # from then on it samples less often
_INTERRUPT_GRACE_SECONDS = 1.0


class Companion(Protocol):
    """Work of Paceline's own that goes on beside the training, and has to keep out of its way."""

    def start(self) -> list[int]:
        """Begin, while the script is still importing. Returns the processes that it started."""

    def training_for(self, seconds: float) -> None: ...


def run_in_foreground(request: Request, folder: Path, companion: Companion) -> int:
    program = request.program
    spec = requests.write_spec(request, folder)
    environment = requests.with_probe(requests.with_settings(os.environ, request.overrides))
    if program.kind == "function":
        arguments = ["-c", requests.LAUNCH, spec]
    else:
        environment[ENVIRONMENT_KEY] = spec
        arguments = [*(["-m"] if program.kind == "module" else []), program.target, *requests.filled_args(request)]
    run_file = RunFile(request, folder, "python")
    run_file.update()
    process = subprocess.Popen(
        [program.python, *arguments],
        env=environment,
        close_fds=False,
        preexec_fn=requests.dying_with_parent(),
    )
    with _passing_signals_to(process) as received:
        _watch(process, folder, run_file, companion)
    code = process.returncode
    status = "finished" if code == 0 else "interrupted" if received or code == -signal.SIGINT else "failed"
    with contextlib.suppress(OSError):
        run_file.finish(status, code, requests.explain_exit(code) if code else None)
    return code


def _watch(process: subprocess.Popen[bytes], folder: Path, run_file: RunFile, companion: Companion) -> None:
    from paceline.runner.hardware import HardwareSampler, describe_machine  # after the script has started

    ended = threading.Event()

    def await_end() -> None:
        process.wait()
        ended.set()

    threading.Thread(target=await_end, daemon=True).start()
    sampler = HardwareSampler(folder / "hardware.csv", process.pid, companion.start())
    with contextlib.suppress(OSError):
        run_file.update(machine=describe_machine(sampler.gpus))
    began: float | None = None
    due = 0.0
    while not ended.wait(_START_POLL_SECONDS if began is None else max(0.0, due - clock())):
        if began is None and any(folder.glob("process-*")):
            began = clock()
            due = 0.0  # so that no sample spans both Paceline's start-up and the first steps
        if began is not None:
            companion.training_for(clock() - began)
        if clock() >= due:
            sampler.sample()
            due = clock() + sampler.pause * (1 if began is None or clock() - began < _SETTLED_SECONDS else 1.6)


@contextlib.contextmanager
def _passing_signals_to(process: subprocess.Popen[bytes]) -> Iterator[list[int]]:
    received: list[int] = []

    def pass_on(number: int, _frame: FrameType | None) -> None:
        received.append(number)
        if number != signal.SIGINT:
            process.send_signal(number)
        elif os.name == "posix" and not _in_foreground():
            # If the whole group was signalled the script is already ending, and must not be hit twice.
            timer = threading.Timer(_INTERRUPT_GRACE_SECONDS, process.send_signal, [number])
            timer.daemon = True
            timer.start()

    previous = {}
    if threading.current_thread() is threading.main_thread():
        for number in (getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                previous[number] = signal.signal(number, pass_on)
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _in_foreground() -> bool:
    """Whether Ctrl+C at the terminal reaches the script by itself."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
