"""Walk the autograd graph behind a loss."""

from collections.abc import Container
from typing import Any

_MOST_NODES = 200_000  # a graph that grows with every step has no bound of its own


def walk(roots: list[Any], barriers: Container[Any] = ()) -> list[Any]:
    """The nodes that a backward pass would visit, nearest first, but none behind a barrier."""
    nodes = list(dict.fromkeys(roots))
    seen = set(nodes)
    for node in nodes:  # the list grows while it is read
        if node in barriers or len(nodes) >= _MOST_NODES:
            continue
        for parent, _ in node.next_functions:
            if parent is not None and parent not in seen:
                seen.add(parent)
                nodes.append(parent)
    return nodes
