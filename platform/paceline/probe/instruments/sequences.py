"""How much of a batch of sequences is padding, and the line that asked for it."""

import traceback
from dataclasses import dataclass
from typing import Any

from paceline.core.values import Location
from paceline.probe import frames
from paceline.probe.events import Event
from paceline.probe.plugins import Instrument
from paceline.probe.stream import FORWARD

_SHORTEST = 16


@dataclass(frozen=True, kw_only=True)
class Padded(Event):
    kind = "padded"
    length: int
    mean: float  # of the sequences' own lengths
    longest: int
    site: Location | None
    masked: bool  # whether the model is called with an attention_mask


@dataclass(frozen=True, kw_only=True)
class Packed(Event):
    kind = "packed"


class Sequences(Instrument):
    name = "sequences"
    _step = -1

    def install(self) -> None:
        self.probe.inspector.operation_watchers.append(self._inspect)

    def _inspect(self, name: str, args: Any, kwargs: Any) -> None:
        tracker = self.probe.tracker
        if name in ("_pack_padded_sequence", "_nested_tensor_from_mask"):
            self.probe.stream.emit(Packed())
        elif name in ("embedding", "linear", "lstm", "gru", "conv1d") and self._step != tracker.steps:
            batch: Any = args[0] if args else None
            if tracker.phase == FORWARD and type(batch) is self.torch.Tensor and not batch.is_nested:
                self._step = tracker.steps  # only the first: later layers fill the padding in
                if batch.dim() == (2 if name == "embedding" else 3):
                    self._measure(batch.detach().transpose(1, 2) if name == "conv1d" else batch.detach())

    def _measure(self, batch: Any) -> None:
        """Padding is a run of one id, or of zeros, at the same end of each sequence."""
        found = []
        for rows in (batch, batch.flip(1), batch.transpose(0, 1)):
            if rows.shape[1] >= _SHORTEST and len(rows):
                empty = ~rows.any(dim=2) if rows.dim() == 3 else rows == rows[:, -1].mode().values
                lengths = (rows.shape[1] - empty.flip(1).cumprod(dim=1).sum(dim=1)).float()
                if lengths.min() > 0:
                    found.append((float(lengths.mean()) / rows.shape[1], rows.shape[1], int(lengths.max())))
        if found and (best := min(found))[0] < 0.8:
            share, length, longest = best
            asked = (r"padding\s*=\s*[\"']max_length", r"pad_to_\w+\s*=", r"\bpad\w*\(", r"\]\s*\*\s*\(.*len\(")
            site = frames.find(*asked, rf"(?i)(len|max|seq)\w*.*=.*\b{length}\b", rf"(zeros|full)\(.*\b{length}\b")
            calls = [frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "_call_impl"]
            masked = bool(calls) and "attention_mask" in calls[-1].f_locals["kwargs"]
            self.probe.stream.emit(
                Padded(length=length, mean=share * length, longest=longest, site=site, masked=masked)
            )
