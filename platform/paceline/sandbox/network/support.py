"""Find out by trying whether this machine can keep a trial from the network, and tell the user."""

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

_SELF_TEST = "from paceline.sandbox.network.support import self_test; self_test()"
_POLL_SECONDS = 0.002  # every study waits for the self-test


def self_test() -> None:
    """Exit with 0 if a filtered child reaches a server of its own, and not its parent's."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as parents_server:
        parents_server.bind(f"\0paceline-{os.urandom(8).hex()}")
        parents_server.listen()
        guard = Guard(GuardPlan(folder=folder), {}, is_user_file=lambda path: False)
        pid = os.fork()
        if pid == 0:
            try:
                guard.confine()
                os._exit(0 if _reaches_only_own_server(parents_server) else 1)
            finally:
                os._exit(1)
        guard.attach()
        while True:
            ended_pid, status = os.waitpid(pid, os.WNOHANG)
            if ended_pid:
                break
            guard.serve(_POLL_SECONDS)
    sys.exit(os.waitstatus_to_exitcode(status))


def _reaches_only_own_server(parents_server: socket.socket) -> bool:
    own_server = socket.socket(socket.AF_UNIX)
    own_server.bind("")
    own_server.listen()
    return _can_connect(own_server) and not _can_connect(parents_server)


def _can_connect(server: socket.socket) -> bool:
    with socket.socket(socket.AF_UNIX) as client:
        return client.connect_ex(server.getsockname()) == 0


@functools.cache
def can_close() -> bool:
    """Whether trials can be kept from the network here."""
    if not seccomp.is_supported():
        return False
    return subprocess.run([sys.executable, "-P", "-c", _SELF_TEST], capture_output=True).returncode == 0


def objection(allowed: Sequence[str]) -> str | None:
    """Return why no trial may run on this machine, or None if trials may."""
    if ALL in allowed or can_close():
        return None
    return (
        "trial runs cannot be kept from the network here (that takes Linux 5.5, with seccomp's notifications and "
        "leave to read a child's memory). Each would really repeat the script's uploads, deletions and database "
        f"writes. If it makes none, or they do no harm, give {OPTION} {ALL}"
    )


def announce(allowed: Sequence[str]) -> str:
    """Return the start-up sentence on what trial runs can reach."""
    if ALL in allowed:
        return "They can reach every service, and what they write there is real."
    if allowed:
        return f"They reach no service but {', '.join(allowed)}, where what they write is real."
    return "They reach no service."
