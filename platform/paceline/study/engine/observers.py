"""What the engine needs from those who follow a study. `paceline.report` provides both."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from paceline.cluster.runner.request import Request


class ProgressDisplay(Protocol):
    """Tells the user what the study is doing."""

    def note(self, text: str) -> None:
        """Show a message that stays."""

    def begin(self, activity: str, runs: Sequence[tuple[Request, Path]]) -> None:
        """Start to follow a batch of runs, each given with the folder of its recording."""

    def tick(self) -> None:
        """Bring the display up to date. It is called often, also beside timed runs, so it must be cheap."""


class TrackingWriter(Protocol):
    """The process that copies a study's recordings to MLflow."""

    @property
    def error(self) -> str | None:
        """Why the last update failed, if it did."""

    def request(self) -> None:
        """Start an update."""

    def wait(self, seconds: float, /) -> bool:
        """Wait for the update to end, and return whether it has."""

    def wait_while_working(self, seconds: float, /) -> bool:
        """Like `wait`, but give up early if the process is only waiting itself."""

    def pause(self) -> None:
        """Keep the process off the CPU."""
