"""Start a run in a new interpreter, where forking it from the fork server would not do."""

import contextlib
import os
import signal
import subprocess
import threading

from paceline.cluster.runner.request import LAUNCH_CODE
from paceline.core.children import dying_with_parent
from paceline.probe import frames
from paceline.probe.launch.fork_server import ForkOrder
from paceline.sandbox.network.guard import Guard

_POLL_SECONDS = 0.05  # how soon the supervisor notices that the run has ended


class ColdStart:
    """A run with the interface of `Fork`. A thread of this process supervises the run's socket calls."""

    def __init__(self, python: str, order: ForkOrder, stdout: int, stderr: int) -> None:
        guard = Guard(order.guard, order.environment, frames.is_user_file) if order.guard else None
        die_with_parent = dying_with_parent()

        def prepare() -> None:
            if die_with_parent is not None:
                die_with_parent()
            if guard is not None:
                guard.confine()

        self._process = subprocess.Popen(
            [python, "-c", LAUNCH_CODE, order.spec],
            cwd=order.cwd,
            env=order.environment,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
            preexec_fn=prepare if die_with_parent else None,
        )
        self.pid = self._process.pid
        self._waiter = threading.Thread(target=self._process.wait, daemon=True)
        self._waiter.start()
        self._supervisor = threading.Thread(target=self._supervise, args=[guard], daemon=True)
        self._supervisor.start()

    def _supervise(self, guard: Guard | None) -> None:
        if guard is not None:
            with contextlib.closing(guard):
                guard.attach()
                while guard.descriptors and self._process.returncode is None:
                    guard.serve(_POLL_SECONDS)

    def wait(self, seconds: float) -> int | None:
        self._waiter.join(seconds)
        return self._process.returncode

    def close(self) -> None:
        if os.name == "posix":
            with contextlib.suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
        self._process.kill()
        self._waiter.join()
        self._supervisor.join()
