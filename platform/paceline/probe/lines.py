"""Follow this thread from one line of the user's to the next."""

import sys
from types import FrameType
from typing import Any

from paceline.probe import frames

# The step that is followed may be the last, and an hour of something else come after it.
_MOST_EVENTS = 200_000


class LineFollower:
    """A tracer for subclasses to fill in. `line` is the user's innermost, as a stack sample would have it."""

    def __init__(self) -> None:
        self.line: frames.Place | None = frames.caller()
        self._events = 0

    def leave(self, event: str) -> None:
        """Called first at each event, while `line` is still the old one."""

    def enter(self) -> None:
        """Called last at each event, when `line` is the new one."""

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        return self._on_event if frames.owner_of(frame.f_code.co_filename) == frames.USER else None

    def _on_event(self, frame: FrameType | None, event: str, argument: Any) -> Any:
        self.leave(event)
        if event == "return" and frame is not None:
            frame = frame.f_back
            while frame is not None and frames.owner_of(frame.f_code.co_filename) != frames.USER:
                frame = frame.f_back
        self.line = None if frame is None else (frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
        self._events += 1
        if self._events > _MOST_EVENTS:
            self.line = None
            sys.settrace(None)
        self.enter()
        return self._on_event

    def attach(self, on: bool) -> None:
        if not on:
            self._on_event(None, "end", None)
        sys.settrace(self._on_call if on else None)
        for frame in frames.user_frames():
            frame.f_trace = self._on_event if on else None
