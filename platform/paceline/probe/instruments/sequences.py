"""How much of a batch of sequences is padding, and the line that asked for it."""

import traceback
from dataclasses import dataclass
from typing import Any, NamedTuple

from paceline.core.values import Location
from paceline.probe import frames
from paceline.probe.events import Event
from paceline.probe.plugins import Instrument
from paceline.probe.stream import FORWARD

_SHORTEST = 16  # a shorter axis is more likely one of features
_MOST_USED_SHARE = 0.8  # a batch that is fuller than this has little to gain
_DIMENSIONS_OF_IDS = 2
_DIMENSIONS_OF_VECTORS = 3
_PADDING_CODE = (r"padding\s*=\s*[\"']max_length", r"pad_to_\w+\s*=", r"\bpad\w*\(", r"\]\s*\*\s*\(.*len\(")


@dataclass(frozen=True, kw_only=True)
class Padded(Event):
    """A batch whose sequences are mostly shorter than it."""

    kind = "padded"
    length: int
    mean: float  # of the sequences' own lengths
    longest: int
    site: Location | None
    masked: bool  # whether the model is called with an attention_mask


@dataclass(frozen=True, kw_only=True)
class Packed(Event):
    """The model packs its sequences, and so skips their padding."""

    kind = "packed"


class _Fill(NamedTuple):
    used_share: float
    length: int
    longest: int


class Sequences(Instrument):
    """Measures the input of the first layer in each inspected step."""

    name = "sequences"
    _measured_step = -1

    def install(self) -> None:
        self.probe.on_operation(self._on_operation)

    def _on_operation(self, name: str, args: Any, kwargs: Any) -> None:
        if name in ("_pack_padded_sequence", "_nested_tensor_from_mask"):
            self.probe.emit(Packed())
            return
        if name not in ("embedding", "linear", "lstm", "gru", "conv1d") or self._measured_step == self.probe.steps:
            return
        batch: Any = args[0] if args else None
        if self.probe.phase != FORWARD or type(batch) is not self.torch.Tensor or batch.is_nested:
            return
        self._measured_step = self.probe.steps  # only the first: later layers fill the padding in
        if batch.dim() == (_DIMENSIONS_OF_IDS if name == "embedding" else _DIMENSIONS_OF_VECTORS):
            self._measure(batch.detach().transpose(1, 2) if name == "conv1d" else batch.detach())

    def _measure(self, batch: Any) -> None:
        # Padded on the right, padded on the left, or with time first.
        fills = [_fill_of(sequences) for sequences in (batch, batch.flip(1), batch.transpose(0, 1))]
        emptiest = min(filter(None, fills), default=None)
        if emptiest is None or emptiest.used_share >= _MOST_USED_SHARE:
            return
        length = emptiest.length
        site = frames.find(*_PADDING_CODE, rf"(?i)(len|max|seq)\w*.*=.*\b{length}\b", rf"(zeros|full)\(.*\b{length}\b")
        mean = emptiest.used_share * length
        self.probe.emit(Padded(length=length, mean=mean, longest=emptiest.longest, site=site, masked=_is_masked()))


def _fill_of(sequences: Any) -> _Fill | None:
    """How full a batch is, if padding is a run of one id, or of zeros, at the end of each sequence."""
    length = sequences.shape[1]
    if length < _SHORTEST or not len(sequences):
        return None
    if sequences.dim() == _DIMENSIONS_OF_VECTORS:
        is_empty = ~sequences.any(dim=2)
    else:
        is_empty = sequences == sequences[:, -1].mode().values
    own_lengths = (length - is_empty.flip(1).cumprod(dim=1).sum(dim=1)).float()
    if own_lengths.min() <= 0:
        return None
    return _Fill(float(own_lengths.mean()) / length, length, int(own_lengths.max()))


def _is_masked() -> bool:
    """Whether the outermost module on this stack was called with an `attention_mask`."""
    calls = [frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "_call_impl"]
    return bool(calls) and "attention_mask" in calls[-1].f_locals["kwargs"]
