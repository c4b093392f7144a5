"""The nodes of a cluster, and their devices."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from paceline.core.change import Value
from paceline.core.errors import UsageError


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    cpus: float
    gpus: int
    gpu_kind: str | None = None  # Ray's label, which is one for all GeForce cards
    gpu_model: str | None = None  # NVML's name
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


def devices_of(nodes: Sequence[Node]) -> dict[str, list[Node]]:
    """Each kind of device, and the nodes that have it."""
    devices = {"cpu": list(nodes)}
    for node in (node for node in nodes if node.gpus):
        models = {one.gpu_model for one in nodes if one.gpus and one.gpu_kind == node.gpu_kind}
        kind = (node.gpu_model or node.gpu_kind) if len(models) > 1 else (node.gpu_kind or node.gpu_model)
        devices.setdefault(kind if kind and node.backend == "cuda" else node.backend, []).append(node)
    return devices


def kind_named(text: str, nodes: Sequence[Node]) -> str | None:
    """Of GPU: by its own name, or else by Ray's label."""
    kinds = [(kind, kind) for kind in devices_of(nodes) if kind != "cpu"]
    kinds += [(devices_of(nodes)[kind][0].gpu_kind or "", kind) for kind, _ in kinds]
    return next((kind for name, kind in kinds if name.lower() == text.lower()), None)


def lacking_device(name: str, nodes: Sequence[Node]) -> UsageError:
    return UsageError(f"device={name} was asked for, but the devices here are: {', '.join(devices_of(nodes))}.")


def gpus_for(device: Value | None, nodes: Sequence[Node]) -> int | None:
    """What a run with this `device` setting has to ask for."""
    if device is None or device == "cpu" or (device == "mps" and any(node.backend == "mps" for node in nodes)):
        return None if device is None else 0
    # Ray hands a run whole GPUs, which it then sees as the first.
    if device not in ("cuda", "cuda:0") or not any(node.gpus and node.backend == "cuda" for node in nodes):
        raise lacking_device(str(device), nodes)
    return 1
