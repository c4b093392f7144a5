"""Place blocks of runs on Ray's nodes. A block has its nodes, or its part of one, to itself."""

import contextlib
import io
import itertools
import os
import tarfile
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from paceline.cluster import connection, needs, nodes, spanning, tasks
from paceline.cluster.environment import travelling
from paceline.cluster.executor import Block, Executor
from paceline.cluster.members import Members, last_line, pinned_to
from paceline.cluster.nodes import Node
from paceline.cluster.runner.fork_server import ForkServer
from paceline.cluster.runner.gpus import visible_cards
from paceline.cluster.runner.request import Resources
from paceline.cluster.runner.run_file import RunFile
from paceline.core.errors import PacelineError
from paceline.core.files import remove_scratch
from paceline.core.workload.program import Program
from paceline.storage.recording.info import Start, Status

MOST_ATTEMPTS = 3
_PENDING_SECONDS = 3  # after which a block that has not begun is taken to lack room
_NOTICE_SECONDS = 5  # after a task has failed, Ray may take a moment to say that its node has died


class NoRoom(PacelineError):
    pass


@dataclass(frozen=True)
class _Placed:
    index: int  # of the block
    nodes: tuple[Node, ...]
    part: tuple[int, int] = (0, 1)  # which of so many
    group: Any = None  # Ray's placement group, if it spans nodes


def _need(block: Block) -> Resources:
    """Of all its runs together."""
    each = [request.resources for request, _ in block]
    return replace(
        each[0],
        gpus=max((one.gpus for one in each if one.gpus is not None), default=None),
        one_kind_of_gpu=any(one.one_kind_of_gpu for one in each),
        node=next((one.node for one in each if one.node), None),
        nodes=max(one.nodes for one in each),
    )


class RayExecutor(Executor):
    def __init__(
        self, programs: Sequence[Program], address: str | None, stack: contextlib.ExitStack, say: Callable[[str], None]
    ) -> None:
        """Everything that is started here ends with `stack`."""
        self._environment = dict(os.environ)
        self._template: ForkServer | None = None
        self._members: Members | None = None  # of a cluster that is not the study's own
        if private := connection.is_private(address):
            self._template = ForkServer(programs[0], self._environment)  # warms up while Ray starts
            stack.callback(self._template.close)
        self._running: dict[Any, _Placed] = {}
        self._pending: dict[Any, float] = {}  # tasks that are not known to have begun, and since when
        self._cpus: dict[str, float] = {}  # of the nodes where others hold some
        self._gpus: dict[str, int] = {}  # likewise
        borrowed = connection.is_connected()
        stack.enter_context(connection.connect(address))

        import ray  # heavy, and it reads the environment that `connect` has set

        self._ray = ray
        super().__init__(nodes.from_ray(ray.nodes()))
        if private and self.nodes[0].gpus:
            self.nodes = [replace(self.nodes[0], cards=visible_cards(programs[0].python, self._environment))]
        if not private:
            self._environment = travelling(self._environment)
            self._members = Members(ray, programs, self._environment, say)
            stack.callback(self._members.dismiss)
            self._members.gather()
            self.nodes, self.notices = self._members.nodes, self._members.notices
            self._members.provide(Resources())
        # Leaving Ray ends the tasks too, and more safely: it aborts the driver if one ends as it is cancelled.
        stack.callback(self._cancel if borrowed else self._running.clear)
        self._here = ray.get_runtime_context().get_node_id()
        self._rotation = itertools.count()
        remote: Any = ray.remote(max_retries=0, max_calls=0)  # a lost run is not tried again behind the study's back
        self._run_block, self._run_beside = remote(tasks.run_block), remote(tasks.run_beside)
        self._run_spanning = remote(spanning.run_block)
        if self._template is not None:
            self._template.ready()  # so that nothing that is still starting can disturb a run

    @property
    def timing_here(self) -> bool:
        return any(node.id == self._here for one in self._running.values() for node in one.nodes)

    @property
    def possible_nodes(self) -> Sequence[Node]:
        return [*self.nodes, *(self._members.growth.nodes if self._members else ())]

    def provide(self, need: Resources) -> float:
        if self._members is None:
            return super().provide(need)
        self._members.provide(need)
        return self._members.waited_seconds

    def _submit(self, block: Block, placed: _Placed) -> None:
        node, members = placed.nodes[0], self._members
        usual_gpus = self._gpus.get(node.id, node.gpus) if placed.part[1] == 1 else min(1, node.gpus)
        gpus = max(usual_gpus if one.resources.gpus is None else one.resources.gpus for one, _ in block)
        if members is not None and len(placed.nodes) > 1:
            task, placed = self._submit_spanning(block, placed, gpus, members)
        else:
            agent = members.agent_on(node) if members else None
            site = agent.ready.remote() if agent else tasks.NodeSite(self._template.ready() if self._template else None)
            runs = [(replace(one, labels=replace(one.labels, node=node.name)), folder) for one, folder in block]
            cpus = int(1000 * self._cpus.get(node.id, node.cpus) / placed.part[1]) / 1000
            options = {
                "num_cpus": int(cpus) or cpus,
                "num_gpus": gpus,
                "scheduling_strategy": pinned_to(self._ray, node),
            }
            if placed.part[1] > 1:
                task = self._run_beside.options(**options).remote(runs, placed.part, self._environment, site, agent)
            else:
                task = self._run_block.options(**options).remote(runs, self._environment, site, agent)
        self._running[task] = placed
        if members is not None:  # on the study's own Ray nobody else can hold anything
            self._pending[task] = time.monotonic()

    def _submit_spanning(self, block: Block, placed: _Placed, gpus: int, members: Members) -> tuple[Any, _Placed]:
        """All its nodes are reserved together or not at all, so that two studies cannot each hold half."""
        util, cpus = self._ray.util, [self._cpus.get(node.id, node.cpus) for node in placed.nodes]
        cpus = [int(count) or count for count in cpus]
        group = util.placement_group(
            [{"CPU": count, **({"GPU": gpus} if gpus else {})} for count in cpus],
            "STRICT_SPREAD",
            bundle_label_selector=[{"ray.io/node-id": node.id} for node in placed.nodes],
        )
        parts = []
        for number, node in enumerate(placed.nodes):
            strategy = util.scheduling_strategies.PlacementGroupSchedulingStrategy(group, number)
            options = {"num_cpus": cpus[number], "num_gpus": gpus, "scheduling_strategy": strategy}
            parts.append(spanning.NodeShare(node, members.agent_on(node), options))
        lead = self._run_spanning.options(num_cpus=0, scheduling_strategy=pinned_to(self._ray, placed.nodes[0]))
        return lead.remote(block, parts, self._environment), replace(placed, group=group)

    def _without_room(self, blocks: Sequence[Block], seconds_left: float) -> list[Any]:
        """Tasks to place again, since a node cannot give them all its CPUs. They then ask for those that are free."""
        stuck = []
        for task, since in list(self._pending.items()):
            placed = self._running[task]
            workers = placed.part[1] * len(placed.nodes)  # each of which Ray may first have to start
            if time.monotonic() - since < _PENDING_SECONDS * min(workers**2, 10) or self._members is None:
                continue
            free = self._ray._private.state.available_resources_per_node()
            asking = self._members.agent_on(placed.nodes[0]).has_begun.remote(blocks[placed.index][0][1])
            try:
                begun = self._ray.get(asking, timeout=1)
            except self._ray.exceptions.RayError:  # the agent is still warming up; or it died, as the task will say
                self._pending[task] = time.monotonic()
                continue
            left = {node: free.get(node.id, {}).get("CPU", 0) for node in placed.nodes if placed.part[1] == 1}
            names = " or ".join(node.name for node in placed.nodes)
            first, takes_all_gpus = placed.nodes[0], _need(blocks[placed.index]).gpus is None and placed.part[1] == 1
            free_gpus = int(free.get(first.id, {}).get("GPU", 0))
            if begun:
                del self._pending[task]
            elif takes_all_gpus and 0 < free_gpus < self._gpus.get(first.id, first.gpus):
                self._gpus[first.id] = free_gpus
                self._note(f"Other Ray work holds GPUs of {first.name}, so the runs see only {free_gpus} of them.")
                stuck.append(task)
            elif shared := [node for node in left if 0 < left[node] < self._cpus.get(node.id, node.cpus)]:
                self._cpus |= {node.id: left[node] for node in shared}
                self._note(f"Other Ray work holds CPUs of {shared[0].name}, so the runs share that node with it.")
                stuck.append(task)
            elif seconds_left < 0:
                raise NoRoom(f"The budget ended while other Ray work held the CPUs or GPUs of {names}.")
            elif placed.group is None or not placed.group.wait(0.1):
                self._note(f"The study had to wait for {names}: other Ray work held it, or a worker was slow to start.")
                stuck += [task] if len(self.nodes) > len(self._running) * len(placed.nodes) else []  # one may have room
        return stuck

    def _note(self, text: str) -> None:
        self.notices += [] if text in self.notices else [text]

    def run(self, blocks: Sequence[Block], on_tick: Callable[[], float]) -> Iterator[int]:
        waiting, running = deque(range(len(blocks))), self._running
        lost_on: dict[int, list[Node]] = {}
        try:
            while waiting or running:
                yield from self._place(blocks, waiting, lost_on)
                ended, _ = self._ray.wait(list(running), timeout=1) if running else ([], [])
                for task in ended:
                    self._pending.pop(task, None)
                for task in self._without_room(blocks, on_tick()):
                    self._ray.cancel(task, force=True)
                    waiting.appendleft(self._release(task).index)
                for task, problem in [*((task, self._collect(task, blocks)) for task in ended), *self._cut_off(ended)]:
                    placed = self._release(task)
                    if problem is None:
                        yield placed.index
                        continue
                    node, why = self._recover(problem, blocks[placed.index], placed)
                    if len(lost_on.setdefault(placed.index, [])) + 1 < MOST_ATTEMPTS:
                        lost_on[placed.index].append(node)
                        waiting.appendleft(placed.index)
                        self.notices.append(f"A block was lost on {node.name} ({why}), and run again.")
                    else:
                        _give_up(blocks[placed.index], f"was lost {MOST_ATTEMPTS} times, last on {node.name} ({why})")
                        yield placed.index
        except GeneratorExit:  # the study wants no more of these, and may go on with others
            self._cancel()
            raise

    def _alive(self) -> set[str]:
        return {one["NodeID"] for one in self._ray.nodes() if one["Alive"]}

    def _cut_off(self, ended: Sequence[Any]) -> list[tuple[Any, Exception]]:
        """Blocks that have lost a node between two runs. Ray would wait for it to come back."""
        spanning = [task for task, one in self._running.items() if one.group is not None and task not in ended]
        alive = self._alive() if spanning else set()
        cut = [task for task in spanning if any(node.id not in alive for node in self._running[task].nodes)]
        for task in cut:
            self._ray.cancel(task, force=True)
        return [(task, ConnectionError()) for task in cut]

    def _release(self, task: Any) -> _Placed:
        self._pending.pop(task, None)
        if (placed := self._running.pop(task)).group is not None:
            self._ray.util.remove_placement_group(placed.group)  # which ends whatever still runs in it
        return placed

    def _cancel(self) -> None:
        for task in list(self._running):
            self._ray.cancel(task, force=True)
            self._release(task)

    def _free_part(self, node: Node, need: Resources) -> tuple[int, int] | None:
        taken = [one.part for one in self._running.values() if node in one.nodes]
        parts = need.parts.get(node.name, 1) if need.nodes == 1 and node.id not in self._cpus else 1
        free = ((number, parts) for number in range(parts) if (number, parts) not in taken)
        return next(free, None) if all(count == parts for _, count in taken) else None

    def _place(self, blocks: Sequence[Block], waiting: deque[int], lost_on: dict[int, list[Node]]) -> Iterator[int]:
        """Start what can start. Yields the blocks that no living node can run."""
        for index in list(itertools.islice(waiting, 4 * sum(max(1, int(node.cpus)) for node in self.nodes))):
            able = needs.able(need := _need(blocks[index]), self.nodes)
            spared = [node for node in able if node not in lost_on.get(index, ())]
            able = spared if len(spared) >= need.nodes else able
            free = {node: part for node in able if (part := self._free_part(node, need))}
            if len(able) < need.nodes:
                waiting.remove(index)
                _give_up(blocks[index], "could not start: its node has left the cluster")
                yield index
            elif len(free) >= need.nodes:
                # A job keeps to the same nodes in the same order, so that a slow one is the same in every run.
                chosen = list(free)[next(self._rotation) % len(free) if need.nodes == 1 else 0 :][: need.nodes]
                waiting.remove(index)
                self._submit(blocks[index], _Placed(index, tuple(chosen), free[chosen[0]]))

    def _collect(self, task: Any, blocks: Sequence[Block]) -> Exception | None:
        """Bring a block's recordings home. Returns what went wrong, if it was lost."""
        block = blocks[self._running[task].index]
        try:
            packed = self._ray.get(task)
        except self._ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), OSError) and self._members is None:
                raise cause from None  # the driver's own disk
            return error
        if packed is not None:
            runs = Path(block[0][1]).parent
            with tarfile.open(fileobj=io.BytesIO(packed)) as archive, tempfile.TemporaryDirectory(dir=runs) as aside:
                archive.extractall(aside, filter="data")
                for _, folder in block:
                    Path(aside, Path(folder).name).rename(folder)
        return None

    def _recover(self, error: Exception, block: Block, placed: _Placed) -> tuple[Node, str]:
        """The node that it was lost on, and why."""
        for _, folder in block:
            remove_scratch(Path(folder))
        deadline = time.monotonic() + _NOTICE_SECONDS * (placed.group is not None)
        while (
            not (dead := [one for one in placed.nodes if one.id not in self._alive()]) and time.monotonic() < deadline
        ):
            time.sleep(0.2)
        for node in dead or placed.nodes if self._members and (dead or placed.part[1] == 1) else ():
            self._members.forget_agent(node)  # type: ignore[union-attr]
        alive = self._alive()
        self.nodes[:] = [one for one in self.nodes if one.id in alive]
        if not needs.is_met(need := _need(block), self.nodes) and (placed.group is not None or not self.nodes):
            if self._members is None or not needs.is_met(need, self._members.growth.nodes):
                gone = f"Too few nodes are left for {needs.described(need)}" if self.nodes else "Every node has died"
                raise PacelineError(f"{gone}. Once the cluster is back, `paceline resume` goes on.")
            self._members.provide(need)
        if dead:
            return dead[0], "the node died"
        failed = isinstance(error, self._ray.exceptions.RayTaskError)
        return placed.nodes[0], last_line(error) if failed else "its worker died"


def _give_up(block: Block, reason: str) -> None:
    for request, folder in block:
        Path(folder).mkdir(exist_ok=True)
        RunFile(request, Path(folder), Start.COLD).finish(Status.FAILED, None, reason)
