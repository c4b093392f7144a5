"""Share a joined cluster with other Ray work, which may hold CPUs or GPUs that a block has asked for."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from paceline.cluster.members import Members
from paceline.cluster.nodes import Node
from paceline.cluster.placement import Placement, resources_of

_PENDING_SECONDS = 3  # after which a block on one worker that has not begun is taken to lack room
_MAX_PENDING_FACTOR = 10  # a block on several workers is given longer, up to this many times as long
_AGENT_REPLY_SECONDS = 1
_GROUP_READY_SECONDS = 0.1


class Contention:
    """Finds the tasks that Ray cannot start, and lowers what the study asks of their nodes."""

    def __init__(self, ray: Any, members: Members | None, note: Callable[[str], None]) -> None:
        """`members` is None on the study's private Ray, where nobody else can hold anything."""
        self._ray = ray
        self._members = members
        self._note = note
        self._pending_since: dict[Any, float] = {}  # by task that is not known to have begun
        # By node id, what is left on the nodes where other work holds some.
        self._cpus: dict[str, float] = {}
        self._gpus: dict[str, int] = {}

    def usable_cpus(self, node: Node) -> float:
        return self._cpus.get(node.id, node.cpus)

    def usable_gpus(self, node: Node) -> int:
        return self._gpus.get(node.id, node.gpus)

    def shares_cpus(self, node: Node) -> bool:
        return node.id in self._cpus

    def watch(self, task: Any) -> None:
        if self._members is not None:
            self._pending_since[task] = time.monotonic()

    def forget(self, task: Any) -> None:
        self._pending_since.pop(task, None)

    def overdue_tasks(self, running: Mapping[Any, Placement]) -> list[Any]:
        overdue = []
        for task, since in self._pending_since.items():
            placement = running[task]
            workers = placement.slot.total * len(placement.nodes)  # each of which Ray may first have to start
            if time.monotonic() - since >= _PENDING_SECONDS * min(workers**2, _MAX_PENDING_FACTOR):
                overdue.append(task)
        return overdue

    def free_resources(self) -> Mapping[str, Mapping[str, float]]:
        """Return what is free by node id. Read it before `is_waiting`, or a task's own share may count as taken."""
        return dict(self._ray._private.state.available_resources_per_node())

    def is_waiting(self, task: Any, placement: Placement) -> bool:
        """Ask the node's agent whether Ray has yet to start this task."""
        assert self._members is not None
        _, first_folder = placement.block[0]
        reply = self._members.agent_on(placement.nodes[0]).has_begun.remote(first_folder)
        try:
            has_begun = self._ray.get(reply, timeout=_AGENT_REPLY_SECONDS)
        except self._ray.exceptions.RayError:  # the agent is still warming up; or it died, as the task will say
            self.watch(task)
            return False
        if has_begun:
            self.forget(task)
        return not has_begun

    def settle_for_less(self, placement: Placement, free: Mapping[str, Mapping[str, float]]) -> bool:
        """From here on, ask only for the GPUs or CPUs that are free on these nodes. Return whether that is less."""
        if not placement.slot.is_whole_node:
            return False
        first = placement.nodes[0]
        free_gpus = int(free.get(first.id, {}).get("GPU", 0))
        takes_all_gpus = resources_of(placement.block).gpus is None
        if takes_all_gpus and 0 < free_gpus < self.usable_gpus(first):
            self._gpus[first.id] = free_gpus
            self._note(f"Other Ray work holds GPUs of {first.name}, so the runs see only {free_gpus} of them.")
            return True
        shared = []
        for node in placement.nodes:
            free_cpus = free.get(node.id, {}).get("CPU", 0)
            if 0 < free_cpus < self.usable_cpus(node):
                self._cpus[node.id] = free_cpus
                shared.append(node)
        if shared:
            self._note(f"Other Ray work holds CPUs of {shared[0].name}, so the runs share that node with it.")
        return bool(shared)

    def holds_its_nodes(self, placement: Placement) -> bool:
        """Whether a block that spans nodes has been granted its placement group, and so is about to begin."""
        return placement.group is not None and bool(placement.group.wait(_GROUP_READY_SECONDS))
