"""Read losses that live on an accelerator without making the training loop wait for it."""

from typing import Any

import torch

from paceline.probe.cuda import has_passed
from paceline.probe.events import Losses
from paceline.probe.stream import Stream

_LAST_WAIT_SECONDS = 2.0  # a process whose GPU hangs must still exit


class LateLosses:
    """Holds each loss on its device, and copies them to the host in batches."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.device: Any = None  # of the latest
        self._held: list[tuple[int, Any]] = []
        self._copying: list[tuple[list[int], Any, Any]] = []

    def add(self, row: int, loss: Any) -> None:
        # Other devices offer no copy that is sure not to block; their loss stays unmeasured.
        if loss.is_cuda and not torch.cuda.is_current_stream_capturing():
            self.device = loss.device
            # A copy: CUDA graphs write the next step's loss into the same memory, and refuse a read of the old.
            self._held.append((row, loss.detach().clone()))

    def collect(self, *, wait: bool = False) -> None:
        """Start copying what is held, and record the copies that have arrived."""
        if not (self._held or self._copying) or torch.cuda.is_current_stream_capturing():
            return  # even asking about an event would break the script's capture
        if self._held:
            held, self._held = self._held, []
            device = held[0][1].device
            held = [(row, loss) for row, loss in held if loss.device == device]
            values = torch.stack([loss.reshape(()).float() for _, loss in held])
            values = values.to("cpu", non_blocking=True)
            arrived = torch.cuda.current_stream(device).record_event()
            self._copying.append(([row for row, _ in held], values, arrived))
        while self._copying and has_passed(self._copying[0][2], _LAST_WAIT_SECONDS if wait else 0.0):
            rows, values, _ = self._copying.pop(0)
            self._stream.emit(Losses(rows=rows, values=values.tolist()))
