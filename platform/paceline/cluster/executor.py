"""What the engine needs of a place to run blocks, and the simplest such place: this process."""

import contextlib
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from paceline.cluster import needs
from paceline.cluster.nodes import Node
from paceline.cluster.runner.fork_server import ForkServer
from paceline.cluster.runner.gpus import Gpus
from paceline.cluster.runner.request import Request, Resources
from paceline.cluster.runner.trial import run_trial
from paceline.core.cgroups import usable_cpus
from paceline.core.workload.program import Program

Block = list[tuple[Request, str]]  # each run, and the folder for its recording
WITHOUT_RAY = "without-ray"


class Executor:
    def __init__(self, nodes: list[Node]) -> None:
        self.nodes = nodes
        self.notices: list[str] = []  # about the cluster, as they arise

    @property
    def possible_nodes(self) -> Sequence[Node]:
        """With those that an autoscaler could add."""
        return self.nodes

    def provide(self, need: Resources) -> float:
        """Refuse what the cluster cannot meet, and wait for what it can grow to. Returns all the seconds waited."""
        if not needs.is_met(need, self.nodes):
            raise needs.refusal(need, self.nodes, grows=False)
        return 0.0

    @property
    def timing_here(self) -> bool:
        """Whether a block is under way on the driver's own node."""
        return False

    def run(self, blocks: Sequence[Block], on_tick: Callable[[], float]) -> Iterator[int]:
        """Yield the index of each block as it ends. Its node stays idle until the caller asks for more.

        `on_tick` is called about once a second, and returns the seconds that are left.
        """
        raise NotImplementedError


class LocalExecutor(Executor):
    """For `gpu-check`: a borrowed GPU machine often has torch and little else."""

    def __init__(self, programs: Sequence[Program], stack: contextlib.ExitStack) -> None:
        # `gpu-check` has asked torch, which also knows of a GPU that NVML cannot see.
        super().__init__([Node("here", socket.gethostname(), usable_cpus(), gpus=max(1, len(Gpus().describe())))])
        self._warm = stack.enter_context(contextlib.closing(ForkServer(programs[0], os.environ))).ready()

    def run(self, blocks: Sequence[Block], on_tick: Callable[[], float]) -> Iterator[int]:
        for index, block in enumerate(blocks):
            for request, folder in block:
                run_trial(request, Path(folder), os.environ, self._warm)
                on_tick()
            yield index
