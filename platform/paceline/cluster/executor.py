"""The interface through which the engine runs blocks, and its simplest implementation, which needs no Ray."""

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
    """Runs blocks of runs on a set of nodes. The runs of a block go one after another on the same hardware."""

    def __init__(self, nodes: list[Node]) -> None:
        self.nodes = nodes
        self.notices: list[str] = []  # about the cluster, as they arise

    @property
    def possible_nodes(self) -> Sequence[Node]:
        """The nodes, and those that an autoscaler could add."""
        return self.nodes

    def provide(self, need: Resources) -> float:
        """Refuse what the cluster cannot meet, and wait for what it can grow to. Return the total seconds waited."""
        if not needs.is_met(need, self.nodes):
            raise needs.refusal(need, self.nodes, grows=False)
        return 0.0

    @property
    def is_timing_on_driver(self) -> bool:
        """Whether a block is under way on the driver's own node."""
        return False

    def run(self, blocks: Sequence[Block], on_tick: Callable[[], float]) -> Iterator[int]:
        """Yield the index of each block as it ends. Its node stays idle until the caller asks for more.

        `on_tick` is called about once a second, and returns the seconds that are left.
        """
        raise NotImplementedError


class LocalExecutor(Executor):
    """Runs blocks without Ray, for `gpu-check`: a borrowed GPU machine often has torch and little else."""

    def __init__(self, programs: Sequence[Program], stack: contextlib.ExitStack) -> None:
        # `gpu-check` has asked torch, which also knows of a GPU that NVML cannot see.
        gpus = max(1, len(Gpus().describe()))
        super().__init__([Node("here", socket.gethostname(), usable_cpus(), gpus)])
        fork_server = stack.enter_context(contextlib.closing(ForkServer(programs[0], os.environ)))
        self._fork_server = fork_server.ready()

    def run(self, blocks: Sequence[Block], on_tick: Callable[[], float]) -> Iterator[int]:
        for index, block in enumerate(blocks):
            for request, folder in block:
                run_trial(request, Path(folder), os.environ, self._fork_server)
                on_tick()
            yield index
