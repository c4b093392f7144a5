"""The names and kinds of a cluster's devices."""

import pytest

from paceline.cluster import nodes
from paceline.cluster.nodes import Node
from paceline.cluster.runner.gpus import Card
from paceline.core.errors import UsageError


def gpu_node(name, rays_label, model):
    return Node(name, name, cpus=2, gpus=1, gpu_kind=rays_label, cards=(Card(model),))


MIXED_CLUSTER = [
    gpu_node("a", "G", "NVIDIA GeForce RTX 3090"),
    gpu_node("b", "G", "NVIDIA GeForce GTX 1660"),
    gpu_node("c", "T4", "Tesla T4"),
    gpu_node("d", "T4", "Tesla T4"),
]


def test_different_cards_under_one_label_of_rays_are_different_kinds():
    counts = {kind: len(devices) for kind, devices in nodes.devices_of(MIXED_CLUSTER).items()}
    assert counts == {"cpu": 4, "NVIDIA GeForce RTX 3090": 1, "NVIDIA GeForce GTX 1660": 1, "T4": 2}


@pytest.mark.parametrize(
    ("text", "kind"),
    [("t4", "T4"), ("1660", "NVIDIA GeForce GTX 1660"), ("G", "NVIDIA GeForce RTX 3090"), ("H100", None)],
)
def test_a_kind_of_gpu_is_found_by_its_name_a_word_of_it_or_rays_label(text, kind):
    assert nodes.kind_named(text, MIXED_CLUSTER) == kind


def test_apples_gpu_is_not_cuda():
    mac = [Node("id", "here", 8, 1, "M2", backend="mps")]
    assert list(nodes.devices_of(mac)) == ["cpu", "mps"]
    assert nodes.gpus_for("mps", mac) == 0
    with pytest.raises(UsageError, match="the devices here are: cpu, mps"):
        nodes.gpus_for("cuda", mac)
