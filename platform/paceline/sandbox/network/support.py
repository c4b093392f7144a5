"""Whether this machine can close a trial's network, found by trying."""

import functools
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence

from paceline.sandbox.network import seccomp
from paceline.sandbox.network.allowed import ALL, OPTION
from paceline.sandbox.network.guard import Guard, GuardPlan

_TRY = "from paceline.sandbox.network.support import try_out; try_out()"


def try_out() -> None:
    """Exit with 0 if a filtered child reaches a server of its own, and not its parent's."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as parents:
        parents.bind(f"\0paceline-{os.urandom(8).hex()}")
        parents.listen()
        guard = Guard(GuardPlan(folder=folder), {})
        if (pid := os.fork()) == 0:
            try:
                guard.confine()
                own = socket.socket(socket.AF_UNIX)
                own.bind("")
                own.listen()
                errors = [socket.socket(socket.AF_UNIX).connect_ex(server.getsockname()) for server in (own, parents)]
                os._exit(0 if not errors[0] and errors[1] else 1)
            finally:
                os._exit(1)
        guard.attach()
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            guard.serve(0.002)
    sys.exit(os.waitstatus_to_exitcode(ended[1]))


@functools.cache
def can_close() -> bool:
    return (
        seccomp.is_supported()
        and not subprocess.run([sys.executable, "-P", "-c", _TRY], capture_output=True).returncode
    )


def objection(allowed: Sequence[str]) -> str | None:
    """Why no trial may run on this machine."""
    if ALL in allowed or can_close():
        return None
    return (
        "trial runs cannot be kept from the network here (that takes Linux 5.5, with seccomp's notifications and "
        "leave to read a child's memory). Each would really repeat the script's uploads, deletions and database "
        f"writes. If it makes none, or they do no harm, give {OPTION} {ALL}"
    )


def announce(allowed: Sequence[str]) -> str:
    if ALL in allowed:
        return "They can reach every service, and what they write there is real."
    if allowed:
        return f"They reach no service but {', '.join(allowed)}, where what they write is real."
    return "They reach no service."
