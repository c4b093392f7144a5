"""Busy processes that come and go beside a run, when that is imposed."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator

from paceline.cluster.runner.request import Request
from paceline.core.children import dying_with_parent

# Runs with one seed meet the same comings and goings. It also ends once its parent has.
_NEIGHBOUR = """
import os, random, sys, time
luck, mean, parent = random.Random(sys.argv[1]), float(sys.argv[2]), os.getppid()
busy = luck.random() < 0.5
while os.getppid() == parent:
    until = time.monotonic() + mean * luck.uniform(0.2, 1.8)
    while time.monotonic() < until:
        busy or time.sleep(0.01)
    busy = not busy
"""


@contextlib.contextmanager
def beside(request: Request) -> Iterator[None]:
    conditions = request.program.conditions
    command = [sys.executable, "-I", "-S", "-c", _NEIGHBOUR, str(request.seed), str(conditions.neighbour_seconds)]
    with contextlib.ExitStack() as stack:
        for _ in range(conditions.neighbours):
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, start_new_session=True, preexec_fn=dying_with_parent()
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
        yield
