"""Place blocks of runs on Ray's nodes. A block has its node to itself, so timed runs share nothing."""

from __future__ import annotations

import contextlib
import io
import itertools
import os
import tarfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paceline.cluster import local
from paceline.errors import PacelineError, UsageError
from paceline.runner.request import Request
from paceline.runner.warm import Template, Warm
from paceline.workload import Program

Block = list[tuple[Request, str]]  # each run, and the folder for its recording


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    cpus: float
    gpus: int


class Pool:
    def __init__(self, program: Program, address: str | None, stack: contextlib.ExitStack) -> None:
        """Everything that is started here ends with `stack`."""
        self.private = local.is_private(address)
        self._program = program
        self._environment = dict(os.environ)
        self._keepers: dict[str, Any] = {}
        self._template: Template | None = None
        if self.private:
            self._template = Template(program, self._environment)  # warms up while Ray starts
            stack.callback(self._template.close)
        stack.enter_context(local.connect(address))
        stack.callback(self._dismiss_keepers)

        import ray

        from paceline.cluster import tasks

        self._ray, self._tasks = ray, tasks
        if not self.private:
            self._environment = tasks.travelling(self._environment)
        self.nodes = [
            Node(node["NodeID"], node["NodeManagerHostname"], have["CPU"], int(have.get("GPU", 0)))
            for node in ray.nodes()
            if node["Alive"] and (have := node["Resources"]).get("CPU")
        ]
        if not self.nodes:
            raise PacelineError("No node of the Ray cluster has a CPU to offer. Start a worker, then try again.")
        self._turn = itertools.count()
        # A lost run is not tried again behind the study's back.
        self._run_block = ray.remote(max_retries=0, max_calls=0)(tasks.run_block)

    def warm_up(self) -> None:
        """Wait until nothing that is still starting could disturb a run."""
        if self._template is not None:
            self._template.ready()

    def _pinned_to(self, node: Node) -> Any:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        return NodeAffinitySchedulingStrategy(node.id, soft=False)

    def _warm_on(self, node: Node) -> Warm | Any | None:
        if self._template is not None:
            return self._template.ready()
        if node.id not in self._keepers:
            keeper: Any = self._ray.remote(num_cpus=0, scheduling_strategy=self._pinned_to(node))(self._tasks.Keeper)
            self._keepers[node.id] = keeper.remote(self._program, self._environment)
        return self._keepers[node.id].ready.remote()

    def _dismiss_keepers(self) -> None:
        if self._keepers:
            closing = [keeper.close.remote() for keeper in self._keepers.values()]
            self._ray.wait(closing, num_returns=len(closing), timeout=5)
            for keeper in self._keepers.values():
                self._ray.kill(keeper)

    def nodes_for(self, block: Block) -> list[Node]:
        if not any(str(request.settings.get("device")).startswith("cuda") for request, _ in block):
            return self.nodes
        if able := [node for node in self.nodes if node.gpus]:
            return able
        raise UsageError("device=cuda was asked for, but no node has a GPU. The devices here are: cpu.")

    def _submit(self, block: Block, node: Node) -> Any:
        may_use_gpu = any(request.settings.get("device") != "cpu" for request, _ in block)
        return self._run_block.options(
            num_cpus=node.cpus,
            num_gpus=int(may_use_gpu and node.gpus > 0),
            scheduling_strategy=self._pinned_to(node),
        ).remote(block, self._environment, self._warm_on(node), self.private)

    def run(self, blocks: Sequence[Block], on_tick: Callable[[], None]) -> Iterator[int]:
        """Yield the index of each block as it ends. Its node stays idle until the caller asks for more."""
        waiting = list(enumerate(blocks))
        running: dict[Any, tuple[int, Node]] = {}
        try:
            while waiting or running:
                busy = [node for _, node in running.values()]
                while waiting and (free := [n for n in self.nodes_for(waiting[0][1]) if n not in busy]):
                    (index, block), node = waiting.pop(0), free[next(self._turn) % len(free)]
                    running[self._submit(block, node)] = index, node
                    busy.append(node)
                ended, _ = self._ray.wait(list(running), timeout=1)
                on_tick()
                for task in ended:
                    index, node = running.pop(task)
                    self._collect(task, blocks[index], node)
                    yield index
        finally:
            for task in running:
                self._ray.cancel(task, force=True)

    def _collect(self, task: Any, block: Block, node: Node) -> None:
        try:
            packed = self._ray.get(task)
        except self._ray.exceptions.RayError as error:
            cause = str(getattr(error, "cause", error)).strip().splitlines()[-1][:300]
            raise PacelineError(f"A run on {node.name} was lost: {cause}") from None
        if packed is not None:
            with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
                archive.extractall(Path(block[0][1]).parent, filter="data")
