"""What a run needs of the cluster, and whether the cluster has it."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from paceline.cluster.nodes import Node, gpus_for, with_one_kind_of_gpu
from paceline.cluster.runner.request import Request, Resources
from paceline.core.errors import UsageError
from paceline.core.workload.launchers import Launch, Tool
from paceline.storage.study import Options

_MAX_LISTED_NODE_KINDS = 6  # to keep the message short


def resources_for(request: Request, options: Options, nodes: Sequence[Node]) -> Resources:
    """Complete a request's resources from the study's options and its launcher.

    `nodes` include those that an autoscaler could add. The request's own `ranks` are those of the whole job,
    and the result's those on each node.
    """
    asked = request.resources
    gpus = gpus_for(request.overrides.get("device"), nodes)
    if options.gpus is not None and gpus != 0:
        gpus = options.gpus
    if asked.card is not None:  # Ray cannot be asked for one card by name, so the run holds all of its node's
        gpus = next(node.gpus for node in nodes if node.name == asked.node)
    need = replace(asked, gpus=gpus, memory_bytes=options.max_memory)
    if request.program.launch is None:
        return need
    return _for_distributed_job(need, request.program.launch, options, nodes)


def _for_distributed_job(need: Resources, launch: Launch, options: Options, nodes: Sequence[Node]) -> Resources:
    max_gpus = 0
    if need.gpus != 0:
        max_gpus = max((node.gpus for node in nodes if node.backend == "cuda"), default=0)
    node_count = options.nodes or launch.nodes
    ranks = _ranks_per_node(launch, options.gpus, max_gpus, nodes)
    if need.ranks is not None:
        launchers_ranks = ranks if node_count > 1 and launch.ranks else None
        capacity = options.gpus or launchers_ranks or max_gpus  # ranks that fit on one node; 0 is no limit
        node_count = math.ceil(need.ranks / capacity) if capacity else min(node_count, need.ranks)
        if need.ranks % node_count:
            raise UsageError(
                f"{need.ranks} ranks cannot be spread evenly over {node_count} nodes. Give another number."
            )
        ranks = need.ranks // node_count
    gpus = need.gpus
    if options.gpus is None or need.ranks is not None:
        gpus = ranks if ranks and max_gpus else max_gpus
    return replace(need, gpus=gpus, nodes=node_count, ranks=ranks)


def _ranks_per_node(launch: Launch, asked_gpus: int | None, max_gpus: int, nodes: Sequence[Node]) -> int | None:
    if launch.tool == Tool.ACCELERATE:
        return launch.ranks or asked_gpus or None
    option = launch.value("nproc_per_node")
    if option is None:
        return asked_gpus or 1
    if launch.ranks:
        return launch.ranks
    # The option is a word: cpu, gpu or auto.
    gpus = asked_gpus or max_gpus
    if option != "cpu" and gpus:
        return gpus
    return max(1, int(min(node.cpus for node in nodes)))


def eligible_nodes(need: Resources, nodes: Sequence[Node]) -> list[Node]:
    """Return the nodes that could each be one of a run's."""
    eligible = [node for node in nodes if node.gpus >= (need.gpus or 0) and need.node in (None, node.name)]
    if need.placement:
        return [node for name in need.placement for node in eligible if node.name == name]
    alike = with_one_kind_of_gpu(eligible) if need.one_kind_of_gpu else []
    return alike if len(alike) >= need.nodes else eligible


def is_met(need: Resources, nodes: Sequence[Node]) -> bool:
    """Whether there are enough suitable nodes, whatever their names."""
    return len(eligible_nodes(replace(need, node=None, placement=()), nodes)) >= need.nodes


def _counted(count: float, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:g} {noun}s"


def describe(need: Resources) -> str:
    text = _counted(need.nodes, "node")
    if need.gpus:
        text += f" with {_counted(need.gpus, 'GPU')}"
        if need.nodes > 1:
            text += " each"
    return text


def refusal(need: Resources, nodes: Sequence[Node], *, grows: bool) -> UsageError:
    """Return the error for a need that these nodes cannot meet. `grows` says that they are the autoscaler's limit."""
    kinds = Counter((node.cpus, node.gpus) for node in nodes).most_common(_MAX_LISTED_NODE_KINDS)
    inventory = "; ".join(
        f"{_counted(count, 'node')} with {_counted(cpus, 'CPU')} and {_counted(gpus, 'GPU')}"
        for (cpus, gpus), count in kinds
    )
    verb = "can grow to" if grows else "has"
    return UsageError(
        f"A trial needs {describe(need)}, and the cluster {verb} {inventory or 'no node with a CPU'}. "
        "Ask for less with --nodes, --gpus or the launcher's own options, or join a larger cluster with --address."
    )
