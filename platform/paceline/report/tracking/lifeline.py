"""Run a server, and end it with all its processes once standard input closes, as it does if the owner is killed."""

import os
import signal
import subprocess
import sys
import threading


def _end() -> None:
    os.killpg(0, signal.SIGKILL)


def _serve(command: list[str]) -> None:
    server = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    threading.Thread(target=lambda: (server.wait(), _end())).start()  # type: ignore[func-returns-value]
    sys.stdin.read()
    _end()


if __name__ == "__main__":
    _serve(sys.argv[1:])
