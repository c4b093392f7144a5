"""The nodes of a cluster, and their devices."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from paceline.cluster.runner.gpus import Card
from paceline.core.change import Value
from paceline.core.errors import UsageError


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    cpus: float
    gpus: int
    gpu_kind: str | None = None  # Ray's label, which is one for all GeForce cards
    cards: tuple[Card, ...] = ()  # by NVML's names
    backend: str = "cuda"
    address: str = "127.0.0.1"


def backend_here() -> str:
    """Ray counts Apple's GPU as it does any other."""
    return "mps" if sys.platform == "darwin" else "cuda"


def from_ray(listed: Sequence[Mapping[str, Any]]) -> list[Node]:
    """Named by the label `name` if there is one, else by the first of host, address and id that is unique."""
    listed = [node for node in listed if node["Alive"] and node["Resources"].get("CPU")]
    choices = [
        (node["Labels"].get("name"), node["NodeManagerHostname"], node["NodeManagerAddress"], node["NodeID"][:8])
        for node in listed
    ]
    counts = Counter(name for names in choices for name in set(names))
    nodes = [
        Node(
            node["NodeID"],
            next(name for name in names if name and counts[name] == 1),
            node["Resources"]["CPU"],
            int(node["Resources"].get("GPU", 0)),
            node["Labels"].get("ray.io/accelerator-type"),
            backend=backend_here(),
            address=node["NodeManagerAddress"],
        )
        for node, names in zip(listed, choices, strict=True)
    ]
    return sorted(nodes, key=lambda node: node.name)


class Device(NamedTuple):
    node: Node
    uuid: str | None = None  # of the card, if the node has unlike ones


def devices_of(nodes: Sequence[Node]) -> dict[str, list[Device]]:
    """Each kind of device, and where it is."""
    devices = {"cpu": [Device(node) for node in nodes]}
    gpu_nodes = [node for node in nodes if node.gpus]
    for node in gpu_nodes:
        models = {card.model for other in gpu_nodes if other.gpu_kind == node.gpu_kind for card in other.cards}
        for card in node.cards or [Card(None)]:
            kind = (card.model or node.gpu_kind) if len(models) > 1 else (node.gpu_kind or card.model)
            name = kind if kind and node.backend == "cuda" else node.backend
            devices.setdefault(name, []).append(Device(node, card.uuid))
    return devices


def kind_named(text: str, nodes: Sequence[Node]) -> str | None:
    """Of GPU: by its own name, by a word that only that name has, or else by Ray's label."""
    devices = {kind: places for kind, places in devices_of(nodes).items() if kind != "cpu"}
    wanted = text.lower()
    by_name = [kind for kind in devices if kind.lower() == wanted]
    by_word = [kind for kind in devices if wanted in kind.lower().split()]
    by_label = [kind for kind, places in devices.items() if (places[0].node.gpu_kind or "").lower() == wanted]
    return next(iter(by_name or (by_word if len(by_word) == 1 else by_label)), None)


def with_one_kind_of_gpu(nodes: Sequence[Node]) -> list[Node]:
    """The largest group of like nodes among those with the most GPUs. Empty if none has any."""
    groups: dict[object, list[Node]] = {}
    for node in (node for node in nodes if node.gpus):
        groups.setdefault((node.gpus, node.gpu_kind, *(card.model for card in node.cards)), []).append(node)
    return max(groups.values(), key=lambda group: (group[0].gpus, len(group)), default=[])


def lacking_device(name: str, nodes: Sequence[Node]) -> UsageError:
    return UsageError(f"device={name} was asked for, but the devices here are: {', '.join(devices_of(nodes))}.")


def gpus_for(device: Value | None, nodes: Sequence[Node]) -> int | None:
    """What a run with this `device` setting has to ask for."""
    if device is None or device == "cpu" or (device == "mps" and any(node.backend == "mps" for node in nodes)):
        return None if device is None else 0
    backend, _, index = str(device).partition(":")
    needed = int(index or 0) + 1
    if backend != "cuda" or not any(node.gpus >= needed and node.backend == "cuda" for node in nodes):
        raise lacking_device(str(device), nodes)
    return needed
