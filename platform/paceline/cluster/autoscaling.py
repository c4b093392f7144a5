"""The nodes that a cluster's autoscaler may add, by the file that `ray up` has left on its head."""

import time
from dataclasses import dataclass
from pathlib import Path

from paceline.cluster.nodes import Node

_STARTING_SECONDS = 900  # a worker that has not come by then is taken to be down


@dataclass(frozen=True)
class Growth:
    nodes: tuple[Node, ...] = ()  # all that it can have; empty if that is not known, or fixed
    starting: int = 0  # workers that it is to have, if it has only just been launched


def read_growth() -> Growth:
    """To be run on the head."""
    import yaml  # which Ray brings

    path = Path("~/ray_bootstrap_config.yaml").expanduser()
    try:
        config, age = yaml.safe_load(path.read_bytes()), time.time() - path.stat().st_mtime
        nodes, least, most = [], 0, int(config.get("max_workers", 1000))
        for name, kind in config.get("available_node_types", {}).items():
            has, head = kind.get("resources") or {}, name == config.get("head_node_type")
            least += int(kind.get("min_workers", 0))
            count = min(int(kind.get("max_workers", 0 if head else most)), most) + head
            nodes += [Node(name, name, has["CPU"], int(has.get("GPU", 0)))] * count if has.get("CPU") else []
    except (OSError, yaml.YAMLError, AttributeError, TypeError, ValueError):
        return Growth()
    return Growth(tuple(nodes), least if age < _STARTING_SECONDS else 0)
