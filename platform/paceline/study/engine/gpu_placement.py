"""Which nodes a run may go to, on a cluster where some have GPUs and some have none, or other ones.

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


def _training_of(request: Request) -> Hashable:
    """A placeholder can choose the device, so each of its values is another training."""
    program = request.program
    return program.target, program.args, program.pickled, request.change.only(program.placeholders)


class GpuPlacement:
    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._uses_gpu: dict[Hashable, bool] = {}

    def may_use_gpu(self, request: Request) -> bool:
        return self._uses_gpu.get(_training_of(request), True)

    def watch(self, block: Block, nodes: Sequence[Node]) -> None:
        """Take note of a block that has ended."""
        gpu_nodes = {node.name for node in nodes if node.gpus and node.backend == "cuda"}
        for request, folder in block if gpu_nodes else ():
            if request.resources.gpus is not None or _training_of(request) in self._uses_gpu:
                continue
            recording = Recording(Path(folder))
            if recording.node_name not in gpu_nodes or not (ended := recording.events(Ended)) or recording.failed:
                continue
            uses_gpu = bool(ended[-1].used_gpus or recording.events_of_all_ranks(OnGpu))
            self._uses_gpu[_training_of(request)] = uses_gpu
            asks_for_one = any(b"cuda" in source for source in request.program.sources.values())
            if asks_for_one and not uses_gpu and not request.program.placeholders:
                self._note(
                    f"{request.program.name} trained on the CPU, though {recording.node_name} has a GPU. "
                    "If it should use that, check that its torch is a CUDA build that fits the driver."
                )
