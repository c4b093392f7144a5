"""Time a training on the GPU's own clock.

The host only queues work, so its clock charges the GPU's time to whichever line next waits. A CUDA event is queued at
each change of phase instead, and read once it has passed. Nothing here waits for the device during a real training,
and only the training's own threads call CUDA: a call from the sampler's could spoil the capture of a CUDA graph.
"""

import time
from collections import deque
from dataclasses import dataclass
from typing import Any

import torch

from paceline.probe import frames, stacks
from paceline.probe.events import ModelCall, clock
from paceline.probe.stream import DATA, EVALUATION, FORWARD, MARK_ROW, NO_PHASE, OTHER, Stream

_MOST_PENDING_MARKS = 20_000  # past this only the ends of rows are marked, up to twice as many
_MOST_MODEL_CALLS = 1000  # statements; their numbers are stored in 16 bits
_POLL_SECONDS = 0.0002
# At its end a process waits for the device for as long as marks keep passing. One whose GPU hangs must still exit.
_LEAST_PATIENCE_SECONDS = 5.0
_PATIENCE_IN_SPANS = 3


def has_passed(event: Any, patience_seconds: float = 0.0) -> bool:
    """Whether the device gets to an event within so long. It polls, since a real wait could hang for good."""
    deadline = time.monotonic() + patience_seconds
    while not event.query():
        if time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True


@dataclass(slots=True)
class _Mark:
    """The end of a span of time, which began at the mark before it."""

    event: Any
    host_time: float
    first_phase: int  # as it seemed at the time
    phase: int
    model_call: int  # the number of a `ModelCall`, if the span is one; else 0
    ends_row: bool
    device_idle: bool  # known only at the end of a row


class DeviceClock:
    """Marks on the current stream of one device. They are written to marks.bin once the device has passed them."""

    def __init__(self, stream: Stream, device: Any) -> None:
        self.device = device
        self._stream = stream
        self._queues: dict[int, Any] = {}  # CUDA's streams by their handles, since looking one up is slow
        self._marks: deque[_Mark] = deque()
        self._spare_events: list[Any] = []
        self._last_event: Any = None
        self._last_device_time = 0.0  # when the device passed that event, on the host's clock
        self._longest_span_seconds = 0.0
        self._model_calls: dict[frames.Place | None, int] = {}
        self._open_call = 0
        self._held_marks: list[_Mark] = []

    def _queue(self) -> Any:
        handle = torch._C._cuda_getCurrentRawStream(self.device.index)
        if handle not in self._queues:
            self._queues[handle] = torch.cuda.current_stream(self.device)
        return self._queues[handle]

    def record_event(self) -> Any:
        """Queue an event. Returns None during a capture, where it would become a part of the script's CUDA graph."""
        if torch.cuda.is_current_stream_capturing():
            return None
        event = self._spare_events.pop() if self._spare_events else torch.cuda.Event(enable_timing=True)
        event.record(self._queue())
        return event

    def mark(self, phase: int, now: float, ends_row: bool = False) -> None:
        """End a span of this phase. If no mark can be made, the span joins the next, so that no time is lost."""
        model_call, self._open_call = self._open_call, 0
        if len(self._marks) > _MOST_PENDING_MARKS * (2 if ends_row else 1):
            return
        device_idle = ends_row and not torch.cuda.is_current_stream_capturing() and self._queue().query()
        event = self.record_event()
        if event is not None:
            self._marks.append(_Mark(event, now, phase, phase, model_call, ends_row, device_idle))

    def begin_model_call(self) -> None:
        """Note that the next span is a top-level call of a module, whose kernels belong to the calling statement."""
        site = frames.caller()
        if site not in self._model_calls and len(self._model_calls) < _MOST_MODEL_CALLS:
            number = self._model_calls[site] = len(self._model_calls) + 1
            lines = frames.statements(frames.describe(stacks.of_this_thread())[0])
            self._stream.emit(ModelCall(number=number, lines=lines))
        self._open_call = self._model_calls.get(site, 0)

    def count_as_evaluation(self, *, loading_only: bool, new_batch: bool) -> None:
        """Move the spans since the last evaluation call, or since the row began, as the tracker moves the host's time.

        `new_batch` says that a loader has just given one, which may yet be trained on: see `undo_evaluation`.
        """
        moved = []
        for mark in reversed(self._marks):
            if mark.ends_row or mark.first_phase == EVALUATION:
                break
            if mark.phase == DATA or (mark.phase == OTHER and not loading_only):
                mark.phase = EVALUATION
                moved.append(mark)
        if new_batch:
            self._held_marks = moved
            self._join_evaluation(keep_last=len(moved))

    def _join_evaluation(self, keep_last: int) -> None:
        """Make one span of the earlier batches. An evaluation can have a hundred thousand, all in one row."""
        marks = self._marks
        last = -keep_last - 1
        while len(marks) > -last and marks[last].phase == marks[last - 1].phase == EVALUATION:
            if marks[last - 1].ends_row:
                break
            self._spare_events.append(marks[last - 1].event)
            del marks[last - 1]

    def undo_evaluation(self) -> None:
        """Move the last evaluation's spans back: its batch is being trained on, so it was forward work."""
        for mark in self._held_marks:
            if mark.first_phase == DATA:
                mark.phase = DATA
        for mark in reversed(self._marks):
            if mark.ends_row or any(mark is held for held in self._held_marks):
                break
            if mark.phase == EVALUATION:
                mark.phase = FORWARD
        self._held_marks = []

    def drain(self) -> float:
        """Wait for the device, and return the seconds that this took. Only for a trial's inspected steps."""
        started = clock()
        # An event, since torch's debug mode for synchronisation objects to a wait for a stream.
        event = self.record_event()
        if event is not None:
            event.synchronize()
            self._spare_events.append(event)
        return clock() - started

    def collect(self) -> None:
        """Write the marks that the device has passed. To be called between two steps."""
        if not torch.cuda.is_current_stream_capturing():
            while self._marks and self._marks[0].event.query():
                self._write(self._marks.popleft())

    def finish(self) -> None:
        """Wait until the device has done all that the training has queued, and write the last marks."""
        if torch.cuda.is_current_stream_capturing():
            return
        self.mark(NO_PHASE, clock())
        while self._marks:
            patience = max(_LEAST_PATIENCE_SECONDS, _PATIENCE_IN_SPANS * self._longest_span_seconds)
            if not has_passed(self._marks[0].event, patience):
                return
            self._write(self._marks.popleft())

    def _write(self, mark: _Mark) -> None:
        seconds = 0.0
        if self._last_event is not None:
            seconds = max(0.0, self._last_event.elapsed_time(mark.event) / 1000)
            self._spare_events.append(self._last_event)
        # Events give only differences. The two clocks are tied wherever the device is seen to have caught up.
        device_time = mark.host_time if mark.device_idle else max(mark.host_time, self._last_device_time + seconds)
        lag = device_time - mark.host_time
        self._stream.marks.append(MARK_ROW.pack(mark.host_time, seconds, lag, mark.phase, mark.model_call))
        self._last_event = mark.event
        self._last_device_time = device_time
        self._longest_span_seconds = max(self._longest_span_seconds, seconds)
