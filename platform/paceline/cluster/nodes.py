"""The nodes of a cluster, and their devices."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from paceline.cluster.runner.gpus import Card
from paceline.core.change import Value
from paceline.core.errors import UsageError

_SHORT_ID_LENGTH = 8


@dataclass(frozen=True)
class Node:
    """A node of Ray's that has CPUs to offer."""

    id: str
    name: str
    cpus: float
    gpus: int
    gpu_kind: str | None = None  # Ray's label, which is one for all GeForce cards
    cards: tuple[Card, ...] = ()  # by NVML's names
    backend: str = "cuda"
    address: str = "127.0.0.1"


def backend_here() -> str:
    """Return torch's name for this machine's kind of GPU. Ray counts Apple's as it does any other."""
    return "mps" if sys.platform == "darwin" else "cuda"


def from_ray(listed: Sequence[Mapping[str, Any]]) -> list[Node]:
    """Convert the result of `ray.nodes()`. Each node gets the first of its possible names that is unique."""
    usable = [entry for entry in listed if entry["Alive"] and entry["Resources"].get("CPU")]
    name_counts = Counter(name for entry in usable for name in set(_possible_names(entry)))
    nodes = [
        Node(
            id=entry["NodeID"],
            name=next(name for name in _possible_names(entry) if name and name_counts[name] == 1),
            cpus=entry["Resources"]["CPU"],
            gpus=int(entry["Resources"].get("GPU", 0)),
            gpu_kind=entry["Labels"].get("ray.io/accelerator-type"),
            backend=backend_here(),
            address=entry["NodeManagerAddress"],
        )
        for entry in usable
    ]
    return sorted(nodes, key=lambda node: node.name)


def _possible_names(entry: Mapping[str, Any]) -> tuple[str, ...]:
    short_id = entry["NodeID"][:_SHORT_ID_LENGTH]
    return entry["Labels"].get("name", ""), entry["NodeManagerHostname"], entry["NodeManagerAddress"], short_id


class Device(NamedTuple):
    """A CPU or GPU, by the node that has it."""

    node: Node
    uuid: str | None = None  # of the card, if the node has unlike ones


def devices_of(nodes: Sequence[Node]) -> dict[str, list[Device]]:
    """Group the nodes' devices by the name of their kind."""
    devices = {"cpu": [Device(node) for node in nodes]}
    gpu_nodes = [node for node in nodes if node.gpus]
    for node in gpu_nodes:
        models = {card.model for other in gpu_nodes if other.gpu_kind == node.gpu_kind for card in other.cards}
        for card in node.cards or [Card(None)]:
            name = _kind_name(node, card, label_is_ambiguous=len(models) > 1)
            devices.setdefault(name, []).append(Device(node, card.uuid))
    return devices


def _kind_name(node: Node, card: Card, *, label_is_ambiguous: bool) -> str:
    """Name a GPU by Ray's label, or by its model where that label stands for several."""
    if node.backend != "cuda":
        return node.backend
    if label_is_ambiguous and card.model:
        return card.model
    return node.gpu_kind or card.model or node.backend


def kind_named(text: str, nodes: Sequence[Node]) -> str | None:
    """Find a kind of GPU by its name, by a word that only that name has, or else by Ray's label."""
    gpus = devices_of(nodes)
    del gpus["cpu"]
    wanted = text.lower()
    for kind in gpus:
        if kind.lower() == wanted:
            return kind
    with_word = [kind for kind in gpus if wanted in kind.lower().split()]
    if len(with_word) == 1:
        return with_word[0]
    for kind, devices in gpus.items():
        if (devices[0].node.gpu_kind or "").lower() == wanted:
            return kind
    return None


def with_one_kind_of_gpu(nodes: Sequence[Node]) -> list[Node]:
    """Return the largest group of like nodes among those with the most GPUs. It is empty if none has any."""
    groups: dict[object, list[Node]] = {}
    for node in nodes:
        if node.gpus:
            models = tuple(card.model for card in node.cards)
            groups.setdefault((node.gpus, node.gpu_kind, models), []).append(node)
    return max(groups.values(), key=lambda group: (group[0].gpus, len(group)), default=[])


def missing_device_error(name: str, nodes: Sequence[Node]) -> UsageError:
    return UsageError(f"device={name} was asked for, but the devices here are: {', '.join(devices_of(nodes))}.")


def gpus_for(device: Value | None, nodes: Sequence[Node]) -> int | None:
    """Return how many GPUs a run with this `device` setting has to ask for. None leaves that open."""
    if device is None:
        return None
    if device == "cpu":
        return 0
    if device == "mps" and any(node.backend == "mps" for node in nodes):
        return 0
    backend, _, index = str(device).partition(":")
    needed = int(index or 0) + 1
    if backend != "cuda" or not any(node.gpus >= needed and node.backend == "cuda" for node in nodes):
        raise missing_device_error(str(device), nodes)
    return needed
