"""Find the user's line behind a blocked call.

A signal makes a thread of the trial write its own stack, which works while C code holds it too.
"""

import codecs
import contextlib
import os
import re
import signal
import time
from dataclasses import dataclass

from paceline.core.cgroups import read_text
from paceline.sandbox.network import seccomp
from paceline.sandbox.network.notes import IsUserFile, Line

STACKS_FILE = "network-stacks.txt"
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in ', re.MULTILINE)
# A stack is written piece by piece. It is taken to be whole once nothing has been added for a moment.
_PAUSE_SECONDS = 0.005
_MAX_WAIT_SECONDS = 0.25


def signal_number() -> int:
    """Return the real-time signal that asks for a stack. It is one that scripts and libraries are unlikely to use."""
    return signal.SIGRTMIN + 12


@dataclass(frozen=True)
class CallingProcess:
    """A process of the trial, as /proc describes it."""

    pid: int
    parent: int
    name: str
    writes_stacks: bool  # whether it handles the signal, which would otherwise kill it


def _process_of(thread: int) -> CallingProcess | None:
    status = dict(line.split(":\t", 1) for line in read_text(f"/proc/{thread}/status").splitlines() if ":\t" in line)
    if not status:
        return None
    name = read_text(f"/proc/{status['Tgid']}/comm").strip()
    catches_signal = bool(int(status["SigCgt"], 16) >> (signal_number() - 1) & 1)
    is_python = False
    with contextlib.suppress(OSError):  # a program in Go catches every signal too
        is_python = "python" in os.path.basename(os.readlink(f"/proc/{thread}/exe"))
    return CallingProcess(int(status["Tgid"]), int(status["PPid"]), name, catches_signal and is_python)


def lineage(thread: int) -> list[CallingProcess]:
    """Return the thread's process, and then its ancestors within the trial."""
    processes: list[CallingProcess] = []
    pid = thread
    while pid > 1 and pid != os.getpid():
        process = _process_of(pid)
        if process is None:
            break
        processes.append(process)
        pid = process.parent
    # An orphan has been adopted by a process that is none of the trial's.
    is_orphan = pid != os.getpid()
    return processes[:1] if is_orphan else processes


class StackRequest:
    """Asks one thread for its stack."""

    def __init__(self, scratch: str, process: CallingProcess, thread: int) -> None:
        self._path = os.path.join(scratch, STACKS_FILE)
        self._is_sent = process.writes_stacks and os.path.exists(self._path)
        if self._is_sent:
            os.truncate(self._path, 0)
            seccomp.signal_thread(process.pid, thread, signal_number())

    def user_lines(self, is_user_file: IsUserFile) -> list[Line]:
        """Wait for the stack, and return the user's lines in it, innermost first."""
        deadline, text = time.monotonic() + _MAX_WAIT_SECONDS, ""
        while self._is_sent and time.monotonic() < deadline:
            time.sleep(_PAUSE_SECONDS)
            earlier, text = text, read_text(self._path)
            if text.endswith("\n") and text == earlier:
                break
        lines = [(codecs.decode(name, "unicode_escape"), int(number)) for name, number in _FRAME.findall(text)]
        return [(path, number) for path, number in lines if is_user_file(path)]
