"""The user's real training: a real `python SCRIPT`, with the user's terminal and signals, and a watcher beside it."""

import contextlib
import os
import signal
import socket
import struct
import subprocess
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from paceline.cluster.runner import request as requests
from paceline.cluster.runner.hardware import HardwareSampler, describe_machine
from paceline.cluster.runner.request import Request
from paceline.cluster.runner.run_file import RunFile
from paceline.commands.run import relay
from paceline.core.workload.program import ProgramKind
from paceline.probe.events import clock
from paceline.probe.launch import exit_report
from paceline.probe.spec import ENVIRONMENT_KEY
from paceline.storage.recording.info import Status

_START_POLL_SECONDS = 0.02
# The pause between samples grows with the time so far, since a sample costs as much as all else in a second.
_PAUSE_SHARE, _LONGEST_PAUSE_SECONDS = 0.05, 10.0
_LIVENESS_SECONDS = 2.0
_REQUESTS_TO_STOP = (-signal.SIGINT, -signal.SIGTERM, -1, 128 + signal.SIGINT, 128 + signal.SIGTERM)


class BackgroundWork:
    """Work of Paceline's own that goes on beside the training, and has to keep out of its way."""

    def start(self) -> list[int]:
        """Begin, while the script is still importing. Returns the processes that it started."""
        return []

    def training_for(self, seconds: float) -> None:
        """Called after each sample."""


class Training:
    """A training, as its watcher sees it."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.ended = threading.Event()
        self.code: int | None = None  # stays None if it was killed, and was no child of the watcher's
        self._waiting: socket.socket | None = None

    def release(self) -> None:
        """Let it finish its exit."""
        if self._waiting is not None:
            self._waiting.close()

    def listen(self, listener: socket.socket, is_alive: Callable[[], bool]) -> None:
        listener.settimeout(_LIVENESS_SECONDS)
        while self.code is None and is_alive():
            with contextlib.suppress(OSError):
                connection = listener.accept()[0]
                if struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0] == self.pid:
                    self._hear(connection, is_alive)
        self.ended.set()

    def _hear(self, connection: socket.socket, is_alive: Callable[[], bool]) -> None:
        self._waiting, message = connection, b""
        connection.settimeout(_LIVENESS_SECONDS)
        while len(message) < 2 and is_alive():
            with contextlib.suppress(TimeoutError):
                if not (part := connection.recv(2)):
                    return
                message += part
        if len(message) == 2:
            self.code = message[1] if message[:1] == exit_report.EXITS else -message[1]


def _command(request: Request, folder: Path, **extra: Any) -> tuple[list[str], dict[str, str]]:
    program, spec = request.program, replace(requests.spec_for(request, folder), **extra)
    environment = requests.environment_for(os.environ, request.overrides)
    if program.kind == ProgramKind.FUNCTION:
        return [program.python, "-c", requests.LAUNCH, requests.hand_over(spec, program)], environment
    target = [*(["-m"] if program.kind == ProgramKind.MODULE else []), program.target]
    if program.launch is not None:
        target = ["-m", program.launch.tool.module, *program.launch.options, program.target]
    return [program.python, *target, *spec.args], environment | {ENVIRONMENT_KEY: spec.for_environment()}


def run_as_child(request: Request, run_file: RunFile, side_work: BackgroundWork) -> None:
    """For a program that wants the result back. The training outlives that program, should it die."""
    command, environment = _command(request, run_file.folder)
    process = subprocess.Popen(command, env=environment, close_fds=False)
    training = Training(process.pid)

    def await_end() -> None:
        training.code = process.wait()
        training.ended.set()

    with relay.signals_to(process):
        threading.Thread(target=await_end, daemon=True).start()
        watch(training, run_file, side_work)


def become_training(
    request: Request, folder: Path, report_command: str, watcher: Callable[[Training], None] | None
) -> NoReturn:
    """Turn this process into the training, so that every signal meant for that reaches it directly, and once."""
    name = None
    if watcher is not None:
        name = f"paceline-{os.urandom(8).hex()}"
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as listener:  # it trains unwatched, if so
            listener.bind("\0" + name)
            listener.listen()
            _start_watcher(listener, watcher)
    command, environment = _command(request, folder, pid=os.getpid(), watcher=name, report_command=report_command)
    os.execve(command[0], command, environment)


def _start_watcher(listener: socket.socket, watcher: Callable[[Training], None]) -> None:
    training = Training(os.getpid())
    born = _birth(training.pid)
    # Twice, so that it is no child of the training's, which may wait for all of its children.
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        # A group of its own, but the same session: a session would get its own share of the CPU.
        os.setpgid(0, 0)
        for number in (*relay.SIGNALS, signal.SIGTTOU, signal.SIGXCPU):  # Slurm signals every process of a job
            signal.signal(number, signal.SIG_IGN)
        if not os.fork():
            _keep_only(2, listener.fileno())
            arguments = listener, lambda: _birth(training.pid) == born
            threading.Thread(target=training.listen, args=arguments, daemon=True).start()
            watcher(training)
    finally:
        os._exit(0)


def _keep_only(*descriptors: int) -> None:
    """Whoever reads the training's output, or waits for its lock, must not have to wait for the watcher too."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {*descriptors, nothing}:
        os.dup2(nothing, descriptor, inheritable=descriptor <= 2)


def _birth(pid: int) -> str | None:
    """When a living process began, which tells it from a later one with its number."""
    with contextlib.suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
        return None if fields[0] == "Z" else fields[19]
    return None


def watch(training: Training, run_file: RunFile, side_work: BackgroundWork) -> None:
    """Sample it until it ends, and note how it did. No trouble of Paceline's own ends this any earlier."""
    try:
        _sample(training, run_file, side_work)
    except Exception as error:
        run_file.info = replace(run_file.info, trouble=f"Hardware sampling stopped early ({error!r}).")
        training.ended.wait()
    code = training.code
    status = (
        Status.FINISHED if code == 0 else Status.INTERRUPTED if code in (None, *_REQUESTS_TO_STOP) else Status.FAILED
    )
    with contextlib.suppress(OSError):
        run_file.finish(status, code, "was killed, or crashed" if code is None else None)


def _sample(training: Training, run_file: RunFile, side_work: BackgroundWork) -> None:
    folder = run_file.folder
    sampler = HardwareSampler(folder / "hardware.csv", training.pid, side_work.start())
    with contextlib.suppress(OSError):
        run_file.update(machine=describe_machine(sampler.gpus))
    began: float | None = None
    due = 0.0
    while not training.ended.wait(_START_POLL_SECONDS if began is None else max(0.0, due - clock())):
        if began is None and any(folder.glob("process-*")):
            began = clock()
            due = 0.0  # so that no sample spans both Paceline's start-up and the first steps
        if clock() >= due:
            sampler.sample()
            age = 0.0 if began is None else clock() - began
            due = clock() + max(sampler.pause, min(_PAUSE_SHARE * age, _LONGEST_PAUSE_SECONDS))
        if began is not None:
            side_work.training_for(clock() - began)
