"""Find the GPU that the process trains on, and keep a clock on it."""

from typing import Any

import torch

from paceline.probe import facts
from paceline.probe.cuda import DeviceClock
from paceline.probe.events import clock
from paceline.probe.stream import Stream
from paceline.probe.tracking.tracker import Tracker

# How often the marks that the device has passed are written. Until then their steps have no time.
_COLLECTION_SECONDS = 0.5


class GpuFollower:
    """Gives the tracker a `DeviceClock` on whichever GPU the training uses now."""

    def __init__(self, stream: Stream, tracker: Tracker) -> None:
        self._stream = stream
        self._tracker = tracker
        self.device: Any = None
        self.due = 0.0  # of the next `follow`; never, while the training is on no GPU

    def follow(self, weights: list[Any]) -> None:
        """Between two steps: write the marks so far, and move the clock if the training has moved."""
        tracker = self._tracker
        device = self._training_device(weights)
        if tracker.device_clock is not None:
            if device == self.device:
                tracker.device_clock.collect()
            else:
                self.finish()
        if device != self.device:
            self.device = device
            tracker.device_clock = None if device is None else DeviceClock(self._stream, device)
            self._stream.emit(facts.of_gpu(device))
        self.due = clock() + _COLLECTION_SECONDS if device is not None else float("inf")

    def _training_device(self, weights: list[Any]) -> Any:
        if not torch.cuda.is_initialized():
            return None
        if weights:
            # A large embedding may be kept on the CPU, in front of a model on the GPU.
            return next((weight.device for weight in weights if weight.is_cuda), None)
        # With no module and no optimizer, the loss tells; and with no loss either, the memory in use.
        if self._tracker.late_losses.device is not None:
            return self._tracker.late_losses.device
        used = facts.used_gpus()
        return torch.device("cuda", used[0]) if used else None

    def finish(self) -> None:
        """Wait until the device is done, since that is when the training ends."""
        if self._tracker.device_clock is not None:
            self._tracker.device_clock.finish()
