"""No GPU is assumed: CUDA's stream and event are faked, the tensors are real."""

from types import SimpleNamespace

import torch

from paceline.probe.losses import LateLosses
from paceline.probe.stream import Stream


def test_a_loss_is_recorded_only_once_its_copy_has_arrived(monkeypatch, tmp_path):
    event = SimpleNamespace(query=lambda: False)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: SimpleNamespace(record_event=lambda: event))
    stream = Stream(str(tmp_path))
    late = LateLosses(stream)
    for row in (0, 2):
        late.add(row, SimpleNamespace(is_cuda=True, detach=lambda row=row: torch.tensor(row + 0.5)))
    late.collect()
    assert not stream.events
    event.query = lambda: True
    late.collect()
    assert [(e["rows"], e["values"]) for e in stream.events] == [([0, 2], [0.5, 2.5])]
