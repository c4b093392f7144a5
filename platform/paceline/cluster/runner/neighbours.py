"""Fault injection: processes beside a run that alternate between spinning and idling."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator

from paceline.cluster.runner.request import Request
from paceline.core.children import dying_with_parent

# Runs with the same seed meet the same busy periods. A neighbour ends by itself once its parent has.
_NEIGHBOUR = """
import os, random, sys, time
generator = random.Random(sys.argv[1])
mean_seconds = float(sys.argv[2])
parent = os.getppid()
busy = generator.random() < 0.5
while os.getppid() == parent:
    until = time.monotonic() + mean_seconds * generator.uniform(0.2, 1.8)
    while time.monotonic() < until:
        if not busy:
            time.sleep(0.01)
    busy = not busy
"""


@contextlib.contextmanager
def running_beside(request: Request) -> Iterator[None]:
    """Keep the neighbours that the request asks for running during the `with` block."""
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
