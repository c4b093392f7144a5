"""This process's probe, as the script can reach it. Stored functions name `step` by this module."""

import sys
from collections.abc import Callable
from typing import Any, Protocol

from paceline.probe.events import Limit
from paceline.probe.stream import Stream

STOPPED_FILE = "stopped"  # a child that has reached the run's limit leaves it for its parent


class RunningProbe(Protocol):
    """What the launcher and the script's own calls need of the probe, which cannot be imported before torch."""

    stream: Stream
    manual_step: Callable[..., Any]

    @property
    def in_job(self) -> bool: ...

    def begin_round(self, number: int) -> None: ...

    def flush(self) -> None: ...


is_installed = False  # this process is measured, and gets its probe when it imports torch
probe: RunningProbe | None = None


class Enough(SystemExit):
    """The run has reached its limit. As a SystemExit it lets the script's clean-up run."""

    def __init__(self, reason: Limit) -> None:
        super().__init__(0)
        self.reason = reason


def step(samples: int | None = None, loss: Any = None) -> None:
    """Mark the end of one training step, in a loop that Paceline cannot see by itself.

    Once it is called, only these marks count as steps. Outside Paceline it does nothing.

        for batch in batches:
            evolve(population, batch)
            paceline.step(samples=len(batch))
    """
    if not is_installed:
        return
    if "torch" not in sys.modules:
        __import__("torch")
    if probe is not None:
        probe.manual_step(samples, loss)
