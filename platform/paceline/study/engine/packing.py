"""Let a big node run blocks side by side, for as long as measurement shows that this changes nothing.

A run must then be no slower, which would be the others' doing, and no faster, which would hide a fault that it has
when it runs alone.
"""

import sys
import uuid
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from paceline.analysis.verdict import after_warm_up
from paceline.cluster.executor import Block
from paceline.cluster.nodes import Node
from paceline.cluster.runner.request import Request
from paceline.core.files import remove_scratch
from paceline.core.policy import Policy
from paceline.storage.decisions import EngineDecisions, PackingDecision
from paceline.storage.recording.recording import Recording
from paceline.storage.study import Study
from paceline.study.engine.capacity import parts_for

# With one of these settings, a run takes other cores or devices than those that were measured.
_SIZING_SETTINGS = ("threads", "blas_threads", "workers", "device", "compile")
_MIN_NODE_CPUS = 4  # a run needs at least two
_CHECK_ROUNDS = 3  # each has one run alone, and then several side by side
_CHECK_RUN_SECONDS = 2.0
_MIN_CHECK_STEPS = 2  # the first step holds the script's start-up
_MAX_CHECK_SHARE = 0.25  # of the time that is left
_MIN_OVERLAP_SHARE = 0.5  # of the shortest run
_RECENT_RUNS = 5  # their median decides whether the packing stays


class Packing:
    """Measures whether a study's blocks can share a node, and goes on checking while they do."""

    def __init__(
        self, study: Study, run_blocks: Callable[[Sequence[Block], str], None], notify: Callable[[str], None]
    ) -> None:
        self._study = study
        self._run_blocks = run_blocks
        self._notify = notify
        self._decision = study.decisions(EngineDecisions).packing
        self._first_run: tuple[Request, Path] | None = None
        self._recent_step_seconds: deque[float] = deque(maxlen=_RECENT_RUNS)

    def slots(self, nodes: Sequence[Node], seconds_left: float) -> int:
        """Return how many blocks can run at once. The first call after a block has ended measures that."""
        if self._decision is None and self._first_run is not None:
            self._decide(self._measure(*self._first_run, nodes, seconds_left))
        parts = self._decision.parts if self._decision else {}
        return sum(parts.get(node.name, 1) for node in nodes)

    def packed(self, block: Block) -> Block:
        """Return the block with each request marked for a part of a node, or for all of one."""
        parts: Mapping[str, int] = {}
        if self._decision is not None and all(self._can_share_a_node(request) for request, _ in block):
            parts = self._decision.parts
        return [
            (replace(request, resources=replace(request.resources, parts=parts)), folder) for request, folder in block
        ]

    def watch(self, block: Block) -> bool:
        """Take note of a block that has ended. Return True if the planned blocks can no longer share a node."""
        if self._first_run is None:
            request, folder = block[0]
            self._first_run = request, Path(folder)
        decision = self._decision
        if decision is None or not decision.parts:
            return False
        self._note_step_times(block, self._first_run[0], decision.steps)
        if len(self._recent_step_seconds) < _RECENT_RUNS:
            return False
        ratio = _notable_ratio(decision.alone, list(self._recent_step_seconds))
        if ratio is None:
            return False
        self._notify(f"Blocks go back to one at a time on a node: a step came to take {ratio:.2f}x as long as alone.")
        self._decide(PackingDecision())
        return True

    def _note_step_times(self, block: Block, first: Request, steps: int) -> None:
        """Keep the step times of the packed runs that repeat the first request."""
        for request, folder in block:
            if request.resources.parts and (request.change, request.program) == (first.change, first.program):
                step_seconds = _mean_step_seconds(Path(folder), steps)
                if step_seconds:
                    self._recent_step_seconds.append(step_seconds)

    def _can_share_a_node(self, request: Request) -> bool:
        # A profiling run is always alone: it has to see what the user's own run would.
        if self._first_run is None or request.inspect or request.trace:
            return False
        return _size_of(request) == _size_of(self._first_run[0])

    def _decide(self, decision: PackingDecision) -> None:
        """Adopt a decision. "One at a time" is stored only to overrule another, so `resume` may measure again."""
        if decision.parts or self._decision is not None:
            with self._study.deciding(EngineDecisions) as decisions:
                decisions.packing = decision
        self._decision = decision

    def _measure(self, request: Request, folder: Path, nodes: Sequence[Node], seconds_left: float) -> PackingDecision:
        has_big_node = any(node.cpus >= _MIN_NODE_CPUS for node in nodes)
        if not has_big_node or sys.platform != "linux" or str(request.program.conditions):
            return PackingDecision()
        recording = Recording(folder)
        if recording.step_count < _MIN_CHECK_STEPS:
            return PackingDecision()
        parts = parts_for(request, recording, nodes)
        if not parts:
            return PackingDecision()
        step_ends = recording.steps["done"].to_numpy()
        steps = max(_MIN_CHECK_STEPS, int(np.searchsorted(step_ends, step_ends[0] + _CHECK_RUN_SECONDS)))
        run_seconds = step_ends[steps - 1] - recording.info.clock
        if 2 * _CHECK_ROUNDS * run_seconds > _MAX_CHECK_SHARE * seconds_left:
            return PackingDecision()
        return self._compare(request, steps, recording.node_name or "", parts)

    def _compare(self, request: Request, steps: int, node: str, parts: Mapping[str, int]) -> PackingDecision:
        """Time short runs of the request in turns: alone, and on every part of the node at once."""
        short = replace(request, steps=steps, seconds=None, inspect=False, toggles=None, rounds=1, timeout=None)
        alone_times: list[float | None] = []
        packed_times: list[float | None] = []
        for _ in range(_CHECK_ROUNDS):
            alone_times += self._time_together(short, steps, node, {})
            packed_times += self._time_together(short, steps, node, parts)
        if None in alone_times or None in packed_times:
            self._notify("Blocks run one at a time on a node, since side by side they could not be measured.")
            return PackingDecision()
        alone = list(filter(None, alone_times))
        ratio = _notable_ratio(alone, list(filter(None, packed_times)))
        if ratio is not None:
            self._notify(
                f"Blocks run one at a time on a node: side by side, a step took {ratio:.2f}x as long as alone."
            )
            return PackingDecision()
        self._notify(f"{parts[node]} blocks run side by side on a node, each on its own cores, as fast as alone.")
        return PackingDecision(parts, steps, alone)

    def _time_together(self, request: Request, steps: int, node: str, parts: Mapping[str, int]) -> list[float | None]:
        """Run the request on each part of the node at once. Return their step times, with None for a failure."""
        scratch = self._study.folder / "side-by-side"
        scratch.mkdir(exist_ok=True)
        resources = replace(request.resources, node=node, parts=parts, together=uuid.uuid4().hex)
        placed = replace(request, resources=resources)
        folders = [scratch / f"{number:04}" for number in range(parts.get(node, 1))]
        self._run_blocks([[(placed, str(folder))] for folder in folders], "checking that runs can share a node")
        step_times: list[float | None] = [None]
        if _trained_at_the_same_time(folders):
            step_times = [_mean_step_seconds(folder, steps) for folder in folders]
        remove_scratch(scratch)
        return step_times


def _size_of(request: Request) -> tuple[object, ...]:
    """Return all that decides which cores and devices a run takes."""
    resources = request.resources
    return request.program.target, request.change.only(_SIZING_SETTINGS), resources.gpus, resources.ranks


def _mean_step_seconds(folder: Path, steps: int) -> float | None:
    """Return the mean over a run's first `steps` steps, less the warm-up. None if it failed or made fewer."""
    recording = Recording(folder)
    table = recording.steps[:steps]
    if not recording.finished or len(table) != steps:
        return None
    return float(table["seconds"][after_warm_up(table)].mean())


def _trained_at_the_same_time(folders: Sequence[Path]) -> bool:
    """Return whether the runs overlapped for the most part, without which they show nothing."""
    starts, ends = [], []
    for folder in folders:
        step_ends = Recording(folder).steps["done"].to_numpy()
        if len(step_ends) == 0:
            return False
        starts.append(step_ends[0])
        ends.append(step_ends[-1])
    shortest = min(end - start for start, end in zip(starts, ends, strict=True))
    return bool(min(ends) - max(starts) >= _MIN_OVERLAP_SHARE * shortest)


def _notable_ratio(alone: Sequence[float], packed: Sequence[float]) -> float | None:
    """Return the ratio of the step times, if it is beyond what runs alone differ by."""
    ratio = float(np.median(packed) / np.median(alone))
    limit = Policy.for_times(alone).negligible_gain
    if 1 / limit <= ratio <= limit:
        return None
    return ratio
