"""Small helpers for Ray's API. They take the `ray` module as an argument, since it is imported late."""

from typing import Any

from paceline.cluster.nodes import Node

_MAX_ERROR_CHARACTERS = 200  # to fit in a notice


def error_summary(error: Exception) -> str:
    """Return the last line of the error behind one of Ray's."""
    cause = getattr(error, "cause", None) or error
    lines = str(cause).strip().splitlines()
    if not lines:
        return type(error).__name__
    return lines[-1][:_MAX_ERROR_CHARACTERS]


def pinned_to(ray: Any, node: Node) -> Any:
    """Return the scheduling strategy for a task or actor that must run on this node."""
    return ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node.id, soft=False)


def living_node_ids(ray: Any) -> set[str]:
    return {node["NodeID"] for node in ray.nodes() if node["Alive"]}


def bundle(cpus: float, gpus: int | None) -> dict[str, float]:
    """Return one node's bundle of a placement group."""
    if gpus:
        return {"CPU": cpus, "GPU": gpus}
    return {"CPU": cpus}


def valid_cpus(cpus: float) -> float:
    """Round down to what Ray accepts: a whole number of CPUs, or a fraction of one."""
    return int(cpus) if cpus >= 1 else cpus
