"""Read losses that live on an accelerator without making the training loop wait for it."""

from __future__ import annotations

from typing import Any

import torch

from paceline.probe.stream import Stream


class LateLosses:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._held: list[tuple[int, Any]] = []
        self._copying: list[tuple[list[int], Any, Any]] = []

    def add(self, row: int, loss: Any) -> None:
        # Other devices offer no copy that is sure not to block; their loss stays unmeasured.
        if loss.is_cuda and not torch.cuda.is_current_stream_capturing():
            self._held.append((row, loss.detach()))

    def collect(self, *, wait: bool = False) -> None:
        """Start copying what is held, and record the copies that have arrived."""
        if self._held and not torch.cuda.is_current_stream_capturing():
            held, self._held = self._held, []
            device = held[0][1].device
            held = [(row, loss) for row, loss in held if loss.device == device]
            values = torch.stack([loss.reshape(()).float() for _, loss in held])
            values = values.to("cpu", non_blocking=True)
            arrived = torch.cuda.current_stream(device).record_event()
            self._copying.append(([row for row, _ in held], values, arrived))
        while self._copying and (wait or self._copying[0][2].query()):
            rows, values, arrived = self._copying.pop(0)
            if wait:
                arrived.synchronize()
            self._stream.emit("losses", rows=rows, values=values.tolist())
