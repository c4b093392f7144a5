"""Decide which nodes a run may go to, on a cluster whose nodes have different GPUs, or none.

A script takes whatever GPU it finds, and most fall back to the CPU without a word. So its runs keep to one kind of GPU
until one of them has shown that it uses none.
"""

from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

from paceline.cluster.executor import Block
from paceline.cluster.nodes import Node
from paceline.cluster.runner.request import Request
from paceline.probe.events import Ended, OnGpu
from paceline.storage.recording.recording import Recording


def _training_key(request: Request) -> Hashable:
    """Identify a training. A placeholder can choose the device, so each of its values counts as another one."""
    program = request.program
    return program.target, program.args, program.pickled, request.change.only(program.placeholders)


class GpuPlacement:
    """Learns from finished runs which trainings use a GPU."""

    def __init__(self, notify: Callable[[str], None]) -> None:
        self._notify = notify
        self._uses_gpu: dict[Hashable, bool] = {}

    def may_use_gpu(self, request: Request) -> bool:
        return self._uses_gpu.get(_training_key(request), True)

    def watch(self, block: Block, nodes: Sequence[Node]) -> None:
        """Take note of a block that has ended."""
        gpu_nodes = {node.name for node in nodes if node.gpus and node.backend == "cuda"}
        if not gpu_nodes:
            return
        for request, folder in block:
            if request.resources.gpus is not None or _training_key(request) in self._uses_gpu:
                continue
            recording = Recording(Path(folder))
            if recording.node_name in gpu_nodes:
                self._learn_from(request, recording)

    def _learn_from(self, request: Request, recording: Recording) -> None:
        endings = recording.events(Ended)
        if not endings or recording.failed:
            return
        uses_gpu = bool(endings[-1].used_gpus or recording.events_of_all_ranks(OnGpu))
        self._uses_gpu[_training_key(request)] = uses_gpu
        mentions_cuda = any(b"cuda" in source for source in request.program.sources.values())
        if mentions_cuda and not uses_gpu and not request.program.placeholders:
            self._notify(
                f"{request.program.name} trained on the CPU, though {recording.node_name} has a GPU. "
                "If it should use that, check that its torch is a CUDA build that fits the driver."
            )
