"""Run a server, and end it with all its processes once standard input closes, as it does if the owner is killed.

This file runs as a script, in a process group of its own: `python lifeline.py COMMAND...`.
"""

import os
import signal
import subprocess
import sys
import threading


def _kill_process_group() -> None:
    os.killpg(0, signal.SIGKILL)


def _end_with(server: subprocess.Popen[bytes]) -> None:
    server.wait()
    _kill_process_group()


def _serve(command: list[str]) -> None:
    server = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    threading.Thread(target=_end_with, args=(server,)).start()
    sys.stdin.read()
    _kill_process_group()


if __name__ == "__main__":
    _serve(sys.argv[1:])
