"""Where a block of runs is placed, and the slots that are still free."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from paceline.cluster.executor import Block
from paceline.cluster.nodes import Node
from paceline.cluster.runner.request import Resources
from paceline.cluster.slots import Slot


@dataclass(frozen=True)
class Placement:
    """A block, and the nodes or the slot of one that it has to itself."""

    index: int  # of the block, among those given to the executor
    block: Block
    nodes: tuple[Node, ...]
    slot: Slot
    group: Any = None  # Ray's placement group, if the block spans nodes


def resources_of(block: Block) -> Resources:
    """Return the resources that serve every run of a block."""
    needs = [request.resources for request, _ in block]
    return replace(
        needs[0],
        gpus=max((need.gpus for need in needs if need.gpus is not None), default=None),
        one_kind_of_gpu=any(need.one_kind_of_gpu for need in needs),
        node=next((need.node for need in needs if need.node), None),
        nodes=max(need.nodes for need in needs),
    )


def free_slot(node: Node, total: int, running: Iterable[Placement]) -> Slot | None:
    """Return the first free one of `total` slots. There is none while the node is divided in another way."""
    taken = [placement.slot for placement in running if node in placement.nodes]
    if any(slot.total != total for slot in taken):
        return None
    for number in range(total):
        if Slot(number, total) not in taken:
            return Slot(number, total)
    return None
