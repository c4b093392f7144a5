"""Schedule blocks of runs on Ray's nodes, and repeat those that are lost. A block has its nodes or slot to itself."""

import contextlib
import itertools
import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from paceline.cluster import connection, needs, nodes
from paceline.cluster.contention import Contention
from paceline.cluster.environment import portable_variables
from paceline.cluster.executor import Block, Executor
from paceline.cluster.members import Members
from paceline.cluster.nodes import Node
from paceline.cluster.placement import Placement, free_slot, resources_of
from paceline.cluster.ray_support import error_summary, living_node_ids
from paceline.cluster.runner.fork_server import ForkServer
from paceline.cluster.runner.gpus import visible_cards
from paceline.cluster.runner.request import Resources
from paceline.cluster.runner.run_file import RunFile
from paceline.cluster.slots import Slot
from paceline.cluster.submission import Submitter, unpack_recordings
from paceline.core.errors import PacelineError
from paceline.core.files import remove_scratch
from paceline.core.workload.program import Program
from paceline.storage.recording.info import Start, Status

MAX_ATTEMPTS = 3  # of a block whose worker or node dies
_TICK_SECONDS = 1
_LOOKAHEAD_PER_CPU = 4  # waiting blocks that are considered at each tick, so that a long queue stays cheap
_DEATH_NOTICE_SECONDS = 5  # after a task has failed, Ray may take a moment to say that its node has died
_DEATH_POLL_SECONDS = 0.2


class NoRoom(PacelineError):
    """The budget ended while a block still waited for its nodes."""


@dataclass
class _Queue:
    blocks: Sequence[Block]
    waiting: deque[int]  # the indices of those that have yet to start
    lost_on: dict[int, list[Node]] = field(default_factory=dict)  # by index


class RayExecutor(Executor):
    """Runs blocks on a private Ray on this machine, or on a cluster that it joins."""

    def __init__(
        self, programs: Sequence[Program], address: str | None, stack: contextlib.ExitStack, say: Callable[[str], None]
    ) -> None:
        """Everything that is started here ends with `stack`."""
        environment = dict(os.environ)
        fork_server = None
        if connection.is_private(address):
            fork_server = ForkServer(programs[0], environment)  # it warms up while Ray starts
            stack.callback(fork_server.close)
        was_connected = connection.is_connected()
        stack.enter_context(connection.connect(address))

        import ray  # heavy, and it reads the environment that `connect` has set

        super().__init__(nodes.from_ray(ray.nodes()))
        self._ray = ray
        self._members: Members | None = None  # of a joined cluster
        self._running: dict[Any, Placement] = {}  # by Ray task
        self._rotation = itertools.count()
        host: Members | ForkServer
        if fork_server is None:
            environment = portable_variables(environment)
            host = self._members = Members(ray, programs, environment, say)
            stack.callback(host.dismiss)
            host.gather()
            self.nodes, self.notices = host.nodes, host.notices  # the same lists, which both objects change
            host.provide(Resources())
        else:
            host = fork_server
            if self.nodes[0].gpus:
                self.nodes = [replace(self.nodes[0], cards=visible_cards(programs[0].python, environment))]
        self._contention = Contention(ray, self._members, self._note_once)
        self._submitter = Submitter(ray, host, environment, self._contention)
        self._driver_node_id = ray.get_runtime_context().get_node_id()
        # Leaving Ray ends the tasks too, and more safely: Ray aborts the driver if a task ends as it is cancelled.
        stack.callback(self._cancel_all if was_connected else self._running.clear)
        if fork_server is not None:
            fork_server.ready()  # so that nothing that is still starting can disturb a run

    @property
    def is_timing_on_driver(self) -> bool:
        return any(node.id == self._driver_node_id for placement in self._running.values() for node in placement.nodes)

    @property
    def possible_nodes(self) -> Sequence[Node]:
        if self._members is None:
            return list(self.nodes)
        return [*self.nodes, *self._members.growth.nodes]

    def provide(self, need: Resources) -> float:
        if self._members is None:
            return super().provide(need)
        self._members.provide(need)
        return self._members.waited_seconds

    def run(self, blocks: Sequence[Block], on_tick: Callable[[], float]) -> Iterator[int]:
        queue = _Queue(blocks, deque(range(len(blocks))))
        try:
            while queue.waiting or self._running:
                yield from self._start_blocks(queue)
                ended = self._wait_for_tasks()
                for task in self._tasks_without_room(seconds_left=on_tick()):
                    self._ray.cancel(task, force=True)
                    queue.waiting.appendleft(self._release(task).index)
                errors = {task: self._collect(task) for task in ended}
                for task in self._cancel_tasks_on_dead_nodes(ended):
                    errors[task] = ConnectionError()
                for task, error in errors.items():
                    placement = self._release(task)
                    if error is None or not self._retry(queue, placement, error):
                        yield placement.index
        except GeneratorExit:  # the study wants no more of these, and may go on with others
            self._cancel_all()
            raise

    def _note_once(self, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)

    def _start_blocks(self, queue: _Queue) -> Iterator[int]:
        """Start the waiting blocks that have room. Fail those that no living node can run, and yield their indices."""
        lookahead = _LOOKAHEAD_PER_CPU * sum(max(1, int(node.cpus)) for node in self.nodes)
        for index in list(itertools.islice(queue.waiting, lookahead)):
            block = queue.blocks[index]
            need = resources_of(block)
            eligible = needs.eligible_nodes(need, self.nodes)
            if len(eligible) < need.nodes:
                queue.waiting.remove(index)
                _record_failure(block, "could not start: its node has left the cluster")
                yield index
                continue
            untried = [node for node in eligible if node not in queue.lost_on.get(index, ())]
            free = self._free_slots(untried if len(untried) >= need.nodes else eligible, need)
            if len(free) >= need.nodes:
                chosen = self._choose_nodes(list(free), need.nodes)
                queue.waiting.remove(index)
                task, placement = self._submitter.submit(Placement(index, block, chosen, free[chosen[0]]))
                self._running[task] = placement
                self._contention.watch(task)

    def _free_slots(self, candidates: Sequence[Node], need: Resources) -> dict[Node, Slot]:
        free = {}
        for node in candidates:
            may_divide = need.nodes == 1 and not self._contention.shares_cpus(node)
            total = need.parts.get(node.name, 1) if may_divide else 1
            slot = free_slot(node, total, self._running.values())
            if slot is not None:
                free[node] = slot
        return free

    def _choose_nodes(self, free: list[Node], count: int) -> tuple[Node, ...]:
        if count == 1:
            return (free[next(self._rotation) % len(free)],)
        # A job keeps to the same nodes in the same order, so that a slow one is the same in every run.
        return tuple(free[:count])

    def _wait_for_tasks(self) -> list[Any]:
        if not self._running:
            return []
        ended, _ = self._ray.wait(list(self._running), timeout=_TICK_SECONDS)
        for task in ended:
            self._contention.forget(task)
        return list(ended)

    def _tasks_without_room(self, seconds_left: float) -> list[Any]:
        """Return the tasks to place again, since other Ray work keeps them from starting."""
        stuck = []
        for task in self._contention.overdue_tasks(self._running):
            placement = self._running[task]
            free = self._contention.free_resources()
            if not self._contention.is_waiting(task, placement):
                continue
            names = " or ".join(node.name for node in placement.nodes)
            if self._contention.settle_for_less(placement, free):
                stuck.append(task)
            elif seconds_left < 0:
                raise NoRoom(
                    f"The budget ended before a run could start on {names}: "
                    "other Ray work held the CPUs or GPUs, or a worker was slow to start."
                )
            elif not self._contention.holds_its_nodes(placement):
                self._note_once(
                    f"The study had to wait for {names}: other Ray work held it, or a worker was slow to start."
                )
                another_node_may_have_room = len(self.nodes) > len(self._running) * len(placement.nodes)
                if another_node_may_have_room:
                    stuck.append(task)
        return stuck

    def _collect(self, task: Any) -> Exception | None:
        """Fetch the recordings of a task that has ended. Return the error, if its block was lost."""
        try:
            packed = self._ray.get(task)
        except self._ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None)
            if isinstance(cause, OSError) and self._members is None:
                raise cause from None  # the driver's own disk
            return error
        if packed is not None:
            unpack_recordings(packed, self._running[task].block)
        return None

    def _cancel_tasks_on_dead_nodes(self, ended: Sequence[Any]) -> list[Any]:
        """Cancel the multi-node blocks that have lost a node between two runs. Ray would wait for it to come back."""
        spanning = [
            task for task, placement in self._running.items() if placement.group is not None and task not in ended
        ]
        if not spanning:
            return []
        living = living_node_ids(self._ray)
        cancelled = []
        for task in spanning:
            if any(node.id not in living for node in self._running[task].nodes):
                self._ray.cancel(task, force=True)
                cancelled.append(task)
        return cancelled

    def _release(self, task: Any) -> Placement:
        self._contention.forget(task)
        placement = self._running.pop(task)
        if placement.group is not None:
            self._ray.util.remove_placement_group(placement.group)  # which ends whatever still runs in it
        return placement

    def _cancel_all(self) -> None:
        for task in list(self._running):
            self._ray.cancel(task, force=True)
            self._release(task)

    def _retry(self, queue: _Queue, placement: Placement, error: Exception) -> bool:
        """Queue a lost block again. If it has had all its attempts, fail its runs instead and return False."""
        for _, folder in placement.block:
            remove_scratch(Path(folder))
        dead = self._dead_nodes(placement)
        self._replace_lost_nodes(placement, dead)
        if dead:
            node, why = dead[0], "the node died"
        elif isinstance(error, self._ray.exceptions.RayTaskError):
            node, why = placement.nodes[0], error_summary(error)
        else:
            node, why = placement.nodes[0], "its worker died"

        lost_on = queue.lost_on.setdefault(placement.index, [])
        lost_on.append(node)
        if len(lost_on) >= MAX_ATTEMPTS:
            _record_failure(placement.block, f"was lost {MAX_ATTEMPTS} times, last on {node.name} ({why})")
            return False
        queue.waiting.appendleft(placement.index)
        self.notices.append(f"A block was lost on {node.name} ({why}), and run again.")
        return True

    def _dead_nodes(self, placement: Placement) -> list[Node]:
        deadline = time.monotonic() + _DEATH_NOTICE_SECONDS
        while True:
            living = living_node_ids(self._ray)
            dead = [node for node in placement.nodes if node.id not in living]
            if dead or placement.group is None or time.monotonic() >= deadline:
                return dead
            time.sleep(_DEATH_POLL_SECONDS)

    def _replace_lost_nodes(self, placement: Placement, dead: Sequence[Node]) -> None:
        """Drop dead nodes and suspect agents. If too few nodes are left, wait for the autoscaler or give up."""
        # The agent of a living node that is divided into slots still serves the other blocks there.
        if self._members is not None and (dead or placement.slot.is_whole_node):
            for node in dead or placement.nodes:
                self._members.forget_agent(node)
        living = living_node_ids(self._ray)
        self.nodes[:] = [node for node in self.nodes if node.id in living]

        need = resources_of(placement.block)
        if needs.is_met(need, self.nodes):
            return
        if placement.group is None and self.nodes:
            return  # only this block fails, when it is next placed
        if self._members is None or not needs.is_met(need, self._members.growth.nodes):
            problem = f"Too few nodes are left for {needs.describe(need)}" if self.nodes else "Every node has died"
            raise PacelineError(f"{problem}. Once the cluster is back, `paceline resume` goes on.")
        self._members.provide(need)


def _record_failure(block: Block, reason: str) -> None:
    for request, folder in block:
        Path(folder).mkdir(exist_ok=True)
        RunFile(request, Path(folder), Start.COLD).finish(Status.FAILED, None, reason)
