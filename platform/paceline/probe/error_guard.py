"""The probe's edge. A bug of its own is recorded, ends the one instrument that has it, and never stops a training."""

import signal
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

from paceline.core.patching import uncompiled
from paceline.core.redaction import redact_traceback
from paceline.probe import frames
from paceline.probe.events import STEPS, Failure
from paceline.probe.stream import Stream


class ErrorGuard:
    """Catches the probe's own errors. Each instrument fails alone, but all end if the tracking of steps does."""

    def __init__(self, stream: Stream, halt: Callable[[], None]) -> None:
        """`halt` stops the recording of steps."""
        self._stream = stream
        self._halt = halt
        self.failed: set[str] = set()

    def __call__(self, function: Callable[..., Any], instrument: str = STEPS) -> Callable[..., Any]:
        """Wrap a function so that it never raises, and does nothing once its instrument has failed."""

        @uncompiled
        def call(*args: Any) -> Any:
            if self.failed and not self.failed.isdisjoint((instrument, STEPS)):
                return None
            try:
                return function(*args)
            except Exception as error:
                self.absorb(error, instrument)
                return None

        return call

    def absorb(self, error: Exception, instrument: str = STEPS) -> None:
        """Record an error that was caught. The hooks of every step call this themselves, to spare a frame."""
        if _raised_by_signal_handler(error):
            raise error
        if instrument not in self.failed:
            self.failed.add(instrument)
            if instrument == STEPS:
                self._halt()
            self._stream.emit(Failure(instrument=instrument, traceback=redact_traceback(traceback.format_exc())))
            self._stream.flush()


def _raised_by_signal_handler(error: Exception) -> bool:
    """Whether a handler of the script's (a timeout, a dead loader worker) has raised this inside the probe."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frames.owner_of(frame.f_code.co_filename) == frames.OURS:
            continue
        if _was_given_its_caller(frame) or frame.f_code in _handlers():
            return True
    return False


def _was_given_its_caller(frame: FrameType) -> bool:
    """A handler is known by its argument: Python hands it the frame that it interrupted."""
    for value in list(frame.f_locals.values()):
        arguments = value if type(value) is tuple else [value]  # it may take *args
        if any(type(argument) is FrameType and argument is frame.f_back for argument in arguments):
            return True
    return False


def _handlers() -> list[Any]:
    return [getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()]
