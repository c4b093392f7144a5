import pytest

from paceline.cluster import nodes
from paceline.cluster.nodes import Node
from paceline.cluster.runner.gpus import Card
from paceline.core.errors import UsageError


def test_different_cards_under_one_label_of_rays_are_different_kinds():
    cards = [("G", "NVIDIA GeForce RTX 3090"), ("G", "NVIDIA GeForce GTX 1660"), ("T4", "Tesla T4"), ("T4", "Tesla T4")]
    cluster = [Node(str(n), str(n), 2, 1, label, (Card(model),)) for n, (label, model) in enumerate(cards)]
    counts = {kind: len(own) for kind, own in nodes.devices_of(cluster).items()}
    assert counts == {"cpu": 4, "NVIDIA GeForce RTX 3090": 1, "NVIDIA GeForce GTX 1660": 1, "T4": 2}
    assert [nodes.kind_named(text, cluster) for text in ("t4", "G", "H100")] == ["T4", "NVIDIA GeForce RTX 3090", None]


def test_apples_gpu_is_not_cuda():
    mac = [Node("id", "here", 8, 1, "M2", backend="mps")]
    assert list(nodes.devices_of(mac)) == ["cpu", "mps"] and nodes.gpus_for("mps", mac) == 0
    with pytest.raises(UsageError, match="the devices here are: cpu, mps"):
        nodes.gpus_for("cuda", mac)
