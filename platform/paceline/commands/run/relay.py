"""Under `paceline.run()` the training is a child of the calling program, and must still get each signal once.

A signal does not say whether it was sent to a process or to its group. So a second child, which does nothing
else, is asked whether it got the signal too. If it did, so did the training.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator

SIGNALS = [
    getattr(signal, f"SIG{name}", None) or signal.SIGINT for name in ["INT", "TERM", "HUP", "QUIT", "USR1", "USR2"]
]
_WITNESS = """
import os, signal, sys
os.set_blocking(1, False)
signal.set_wakeup_fd(1)
for number in map(int, sys.argv[1:]):
    signal.signal(number, lambda *_: None)
os.write(1, bytes(1))
sys.stdin.read()
"""
_PATIENCE_SECONDS = 0.5


@contextlib.contextmanager
def signals_to(process: subprocess.Popen[bytes]) -> Iterator[None]:
    if os.name != "posix" or threading.current_thread() is not threading.main_thread():
        yield
        return
    heeded = [number for number in SIGNALS if signal.getsignal(number) not in (signal.SIG_IGN, None)]  # nohup
    command = [sys.executable, "-I", "-S", "-c", _WITNESS, *(str(int(number)) for number in heeded)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as witness:
        assert witness.stdout is not None
        seen, testimony = bytearray(), witness.stdout
        testimony.read(1)

        def pass_on(number: int, _frame: object) -> None:
            while number not in seen and select.select([testimony], [], [], _PATIENCE_SECONDS)[0]:
                if not (more := testimony.read(64)):
                    break
                seen.extend(more)
            if number in seen:
                seen.remove(number)
            else:
                process.send_signal(number)

        previous = {number: signal.signal(number, pass_on) for number in heeded}
        try:
            yield
        finally:
            witness.kill()
            for number, handler in previous.items():
                signal.signal(number, handler)
