"""What a run needs of the cluster, and whether the cluster has it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from paceline.cluster.nodes import Node, gpus_for, with_one_kind_of_gpu
from paceline.cluster.runner.request import Request, Resources
from paceline.core.errors import UsageError
from paceline.core.workload.launchers import Launch, Tool
from paceline.storage.study import Options


def resources_for(request: Request, options: Options, nodes: Sequence[Node]) -> Resources:
    """`nodes` include those that an autoscaler could add. The request's own `ranks` are those of the whole job."""
    asked, launch, device = request.resources, request.program.launch, request.overrides.get("device")
    gpus = gpus_for(device, nodes)
    gpus = options.gpus if options.gpus is not None and gpus != 0 else gpus
    if asked.card is not None:  # Ray cannot be asked for one card by name, so the run holds all of its node's
        gpus = next(node.gpus for node in nodes if node.name == asked.node)
    if launch is None:
        return replace(asked, gpus=gpus, memory_bytes=options.max_memory)
    most = 0 if gpus == 0 else max(one.gpus * (one.backend == "cuda") for one in nodes)
    count, ranks = options.nodes or launch.nodes, _ranks_on_a_node(launch, options.gpus, most, nodes)
    if asked.ranks is not None:
        room = options.gpus or (ranks if count > 1 and launch.ranks else None) or most
        count = -(-asked.ranks // room) if room else min(count, asked.ranks)
        if asked.ranks % count:
            raise UsageError(f"{asked.ranks} ranks cannot be spread evenly over {count} nodes. Give another number.")
        ranks = asked.ranks // count
    if options.gpus is None or asked.ranks is not None:
        gpus = (ranks or most) if most else 0
    return replace(asked, gpus=gpus, nodes=count, ranks=ranks, memory_bytes=options.max_memory)


def _ranks_on_a_node(launch: Launch, gpus: int | None, most: int, nodes: Sequence[Node]) -> int | None:
    if launch.tool == Tool.ACCELERATE:
        return launch.ranks or gpus or None
    if (typed := launch.value("nproc_per_node")) is None:
        return gpus or 1
    return launch.ranks or (typed != "cpu" and (gpus or most)) or max(1, int(min(one.cpus for one in nodes)))


def able(need: Resources, nodes: Sequence[Node]) -> list[Node]:
    """Those that could each take a part of it."""
    found = [one for one in nodes if one.gpus >= (need.gpus or 0) and need.node in (None, one.name)]
    if need.placement:
        return [one for name in need.placement for one in found if one.name == name]
    alike = with_one_kind_of_gpu(found) if need.one_kind_of_gpu else []
    return alike if len(alike) >= need.nodes else found


def is_met(need: Resources, nodes: Sequence[Node]) -> bool:
    return len(able(replace(need, node=None, placement=()), nodes)) >= need.nodes


def _plural(count: float, noun: str) -> str:
    return f"{count:g} {noun}{'s' * (count != 1)}"


def described(need: Resources) -> str:
    each = f" with {_plural(need.gpus, 'GPU')}{' each' * (need.nodes > 1)}" if need.gpus else ""
    return _plural(need.nodes, "node") + each


def refusal(need: Resources, nodes: Sequence[Node], *, grows: bool) -> UsageError:
    kinds = Counter((one.cpus, one.gpus) for one in nodes).most_common(6)
    has = [f"{_plural(n, 'node')} with {_plural(cpus, 'CPU')} and {_plural(gpus, 'GPU')}" for (cpus, gpus), n in kinds]
    return UsageError(
        f"A trial needs {described(need)}, and the cluster {'can grow to' if grows else 'has'} "
        f"{'; '.join(has) or 'no node with a CPU'}. Ask for less with --nodes, --gpus or the launcher's own options, "
        "or join a larger cluster with --address."
    )
