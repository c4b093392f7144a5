"""Pass signals on to a training that `paceline.run()` started as a child, so that it gets each of them once.

A signal does not say whether it was sent to a process or to its group. So a second child, the witness, does nothing
but report the signals that it gets. If it got this one too, so did the training.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import IO

_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
SIGNALS = [getattr(signal, name) for name in _SIGNAL_NAMES if hasattr(signal, name)]

# It writes one byte once it is ready, and then each signal's number. It ends when its stdin is closed.
_WITNESS_PROGRAM = """
import os, signal, sys
os.set_blocking(1, False)
signal.set_wakeup_fd(1)
for number in map(int, sys.argv[1:]):
    signal.signal(number, lambda *_: None)
os.write(1, bytes(1))
sys.stdin.read()
"""
_WITNESS_WAIT_SECONDS = 0.5  # it may be scheduled later than this process
_READ_BYTES = 64


@contextlib.contextmanager
def signals_to(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """Within the block, a signal that reaches only this process is sent on to `process`."""
    if os.name != "posix" or threading.current_thread() is not threading.main_thread():
        yield
        return
    # An ignored signal stays ignored, as under nohup. None is a handler from outside Python, which cannot be restored.
    relayed = [number for number in SIGNALS if signal.getsignal(number) not in (signal.SIG_IGN, None)]
    command = [sys.executable, "-I", "-S", "-c", _WITNESS_PROGRAM, *(str(int(number)) for number in relayed)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as witness:
        assert witness.stdout is not None
        reports = _WitnessReports(witness.stdout)

        def pass_on(number: int, _frame: object) -> None:
            if not reports.take(number):
                process.send_signal(number)

        previous_handlers = {number: signal.signal(number, pass_on) for number in relayed}
        try:
            yield
        finally:
            witness.kill()
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)


class _WitnessReports:
    """The signals that the witness has got, and that have not yet been matched with one of ours."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe
        self._unmatched = bytearray()
        pipe.read(1)  # wait until its handlers are installed

    def take(self, number: int) -> bool:
        """Return whether the witness got this signal too. Each report counts once."""
        while number not in self._unmatched:
            readable, _, _ = select.select([self._pipe], [], [], _WITNESS_WAIT_SECONDS)
            numbers = self._pipe.read(_READ_BYTES) if readable else b""
            if not numbers:
                break
            self._unmatched.extend(numbers)
        if number not in self._unmatched:
            return False
        self._unmatched.remove(number)
        return True
