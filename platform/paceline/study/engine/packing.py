"""Let a big node run blocks side by side, for as long as measurement shows that this changes nothing.

A run is then no slower, which would be the others' doing, and no faster, which would hide a fault that it has alone.
"""

import math
import sys
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from paceline.analysis.verdict import after_warm_up
from paceline.cluster.executor import Block
from paceline.cluster.nodes import Node
from paceline.cluster.runner.request import Request
from paceline.core.files import remove_scratch
from paceline.core.policy import Policy
from paceline.probe.events import Ended, OnGpu
from paceline.storage.recording.recording import Recording
from paceline.storage.study import Study

_DECISION = "side by side"
# With these a run takes other cores or devices than those that were measured.
_SIZING = ("threads", "blas_threads", "workers", "device", "compile")
_IDLE_GPU_BYTES = 1 << 30  # the driver and a display hold less
_ROUNDS, _CHECK_SECONDS, _RECENT = 3, 2.0, 5


@dataclass(frozen=True)
class PackingDecision:
    parts: Mapping[str, int] = field(default_factory=dict)  # by node; empty for one at a time
    steps: int = 0
    alone: Sequence[float] = ()  # the seconds of a step in each run of so many steps


def cores_needed(recording: Recording) -> int | None:
    """Room for all its threads, and as much again for the sibling threads of its cores and for its watcher."""
    hardware = recording.hardware
    if "cpu_cores" not in hardware or hardware.empty or "threads" not in recording.effect:
        return None
    used = float((hardware["cpu_cores"] + hardware["run_queue_cores"].fillna(0)).quantile(0.9))
    # A pool that fills the node may be the very fault, and on fewer cores it would be another.
    pools = [int(recording.effect["threads"]), *(pool.threads for pool in recording.process.pools or ())]
    each = (1 if recording.events(OnGpu) else max(pools)) + int(recording.effect.get("workers") or 0)
    return 2 * max(math.ceil(used - 0.2), each * (len(recording.ranks) or 1))


def _can_take_any_gpu(request: Request, recording: Recording) -> bool:
    """Side by side, each run gets GPUs of its own, and sees them as the first."""
    gpus, hardware = recording.info.machine.gpus, recording.hardware
    used = {index for ended in recording.events(Ended) for index in ended.used_gpus}
    if (request.resources.gpus is None and used - {0}) or len({gpu.name for gpu in gpus}) > 1:
        return False
    # Ray does not know of a training that was started without it. That one's memory and speed are not ours to take.
    ours = {str(move.uuid) for move in recording.events_of_all_ranks(OnGpu)}
    others = (gpu for gpu in gpus if not any(str(gpu.uuid).endswith(uuid) for uuid in ours))
    columns = [column for gpu in others if (column := f"gpu_{gpu.index}_memory_bytes") in hardware]
    return not used or not (hardware[columns] > _IDLE_GPU_BYTES).any(axis=None)


def parts_for(request: Request, recording: Recording, nodes: Sequence[Node]) -> dict[str, int]:
    """For the nodes that are like the one that it was measured on."""
    own = next((one for one in nodes if one.name == recording.node_name), None)
    if own is None or (cores := cores_needed(recording)) is None or request.resources.nodes > 1:
        return {}
    if own.gpus and not _can_take_any_gpu(request, recording):
        return {}
    gpus = min(1, own.gpus) if request.resources.gpus is None else request.resources.gpus
    memory = (recording.info.machine.memory_bytes or 0) / (2 * recording.hardware["rss_bytes"].max())
    parts = int(min(own.cpus // cores, own.gpus // gpus if gpus else math.inf, memory if memory > 0 else 1))
    return {one.name: parts for one in nodes if parts > 1 and (one.cpus, one.gpus) == (own.cpus, own.gpus)}


def _pace(folder: Path, steps: int) -> float | None:
    recording = Recording(folder)
    table = recording.steps[:steps]
    return float(table["seconds"][after_warm_up(table)].mean()) if recording.finished and len(table) == steps else None


def _overlap(folders: Sequence[Path]) -> bool:
    """Whether they trained at the same time for the most part, without which they show nothing."""
    spans = np.array([ends[[0, -1]] for one in folders if len(ends := Recording(one).steps["done"].to_numpy())])
    return len(spans) == len(folders) and spans[:, 1].min() - spans[:, 0].max() >= np.diff(spans).min() / 2


def _differs(alone: Sequence[float], beside: Sequence[float]) -> float | None:
    """The ratio of their times, if it is beyond what runs alone differ by."""
    ratio, limit = float(np.median(beside) / np.median(alone)), Policy.for_times(alone).negligible_gain
    return None if 1 / limit <= ratio <= limit else ratio


class Packing:
    def __init__(self, study: Study, run: Callable[[Sequence[Block], str], None], note: Callable[[str], None]) -> None:
        self._study, self._run, self._note = study, run, note
        self._decision = study.decided(_DECISION, PackingDecision)
        self._first: tuple[Request, Path] | None = None
        self._recent: list[float] = []

    def slots(self, nodes: Sequence[Node], seconds_left: float) -> int:
        if self._decision is None and self._first is not None:
            self._decide(self._checked(*self._first, nodes, seconds_left))
        return sum((self._decision or PackingDecision()).parts.get(one.name, 1) for one in nodes)

    def _decide(self, decision: PackingDecision) -> None:
        self._decision = self._study.decide(_DECISION, decision) if decision.parts or self._decision else decision

    def _checked(self, request: Request, folder: Path, nodes: Sequence[Node], seconds_left: float) -> PackingDecision:
        """Short runs of the first request: alone, and on every part of a node at once, in turns."""
        big = any(one.cpus >= 4 for one in nodes) and sys.platform == "linux" and not str(request.program.conditions)
        if not big or (first := Recording(folder)).step_count < 2 or not (parts := parts_for(request, first, nodes)):
            return PackingDecision()
        ends = first.steps["done"].to_numpy()
        steps = max(2, int(np.searchsorted(ends, ends[0] + _CHECK_SECONDS)))
        if 2 * _ROUNDS * (ends[steps - 1] - first.info.clock) > seconds_left / 4:
            return PackingDecision()
        aside, node = self._study.folder / "side-by-side", first.node_name or ""
        short = replace(request, steps=steps, seconds=None, inspect=False, toggles=None, rounds=1, timeout=None)
        paces: tuple[list[float | None], list[float | None]] = [], []
        for _ in range(_ROUNDS):
            for side, own in zip(paces, ({}, parts), strict=True):
                aside.mkdir(exist_ok=True)
                one = replace(
                    short, resources=replace(short.resources, node=node, parts=own, together=uuid.uuid4().hex)
                )
                folders = [aside / f"{number:04}" for number in range(own.get(node, 1))]
                self._run([[(one, str(path))] for path in folders], "checking that runs can share a node")
                side += [_pace(path, steps) for path in folders] if _overlap(folders) else [None]
                remove_scratch(aside)
        alone, beside = (list(filter(None, side)) for side in paces)
        if None in (*paces[0], *paces[1]):
            self._note("Blocks run one at a time on a node, since side by side they could not be measured.")
        elif ratio := _differs(alone, beside):
            self._note(f"Blocks run one at a time on a node: side by side, a step took {ratio:.2f}x as long as alone.")
        else:
            self._note(f"{parts[node]} blocks run side by side on a node, each on its own cores, as fast as alone.")
            return PackingDecision(parts, steps, alone)
        return PackingDecision()

    def _is_like_the_first(self, request: Request) -> bool:
        assert self._first is not None
        first = self._first[0]
        sizes = [(one.change.only(_SIZING), one.resources.gpus, one.resources.ranks) for one in (first, request)]
        return sizes[0] == sizes[1] and request.program.target == first.program.target

    def packed(self, block: Block) -> Block:
        """A look is always alone: it has to see what the user's own run would."""
        alike = self._first and all(self._is_like_the_first(one) and not (one.inspect or one.trace) for one, _ in block)
        parts = self._decision.parts if self._decision and alike else {}
        return [(replace(one, resources=replace(one.resources, parts=parts)), folder) for one, folder in block]

    def watch(self, block: Block) -> bool:
        """Take note of a block that has ended. True if those that are planned can no longer share a node."""
        self._first = self._first or (block[0][0], Path(block[0][1]))
        first, decision = self._first[0], self._decision
        for request, folder in block if decision and decision.parts else ():
            same = (request.change, request.program) == (first.change, first.program)
            if decision and same and request.resources.parts and (pace := _pace(Path(folder), decision.steps)):
                self._recent = [*self._recent[1 - _RECENT :], pace]
        if decision and len(self._recent) == _RECENT and (ratio := _differs(decision.alone, self._recent)):
            self._note(f"Blocks go back to one at a time on a node: a step came to take {ratio:.2f}x as long as alone.")
            self._recent.clear()
            self._decide(PackingDecision())
            return True
        return False
