"""Run a command's batches: keep to the budget, skip what a resumed study has, and keep MLflow out of the way."""

import math
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from paceline.cluster import needs
from paceline.cluster.executor import Block, Executor
from paceline.cluster.nodes import Node
from paceline.cluster.runner.request import Request, Resources
from paceline.core.errors import UsageError
from paceline.core.workload import text_edits as splicing
from paceline.core.workload.program import Program
from paceline.report.progress import Progress
from paceline.report.tracking.writer import Writer
from paceline.storage.recording.info import Labels
from paceline.storage.study import Study
from paceline.study.engine.command import Batch, Command
from paceline.study.engine.gpu_placement import GpuPlacement
from paceline.study.engine.home_lock import HomeLock
from paceline.study.engine.packing import Packing

_MOST_RUNS = 100_000
_HANG_SECONDS = 600.0
_SYNC_EVERY_SECONDS = 30


@dataclass
class BlockRunner:
    study: Study
    programs: Sequence[Program]
    executor: Executor
    progress: Progress
    started: float
    storage: str | None = None
    writer: Writer | None = None
    lock: HomeLock | None = None

    def __post_init__(self) -> None:
        self._options = self.study.options
        # A resumed study goes on counting, and has spent some of its budget.
        earlier = self.study.infos().values()
        spent = sum(info.seconds for info in earlier) / len(self.nodes)
        self._deadline = self.started + (self._options.budget or math.inf) - spent
        self._runs = self._unsent_from = max((int(folder.name) for folder in self.study.run_folders()), default=0)
        self._blocks = max((info.placement.block for info in earlier), default=0)
        self._order = random.Random(self.study.plan.id + str(self._blocks))
        self._synced = time.monotonic()
        self._notices_said, self._waited_seconds, self._spans = 0, 0.0, 1
        self._packing = Packing(self.study, self._run_aside, self.executor.notices.append)
        self._gpu_placement = GpuPlacement(self._note)

    @property
    def nodes(self) -> Sequence[Node]:
        return self.executor.nodes

    @property
    def slots(self) -> int:
        return max(1, self._packing.slots(self.nodes, self.seconds_left()) // self._spans)

    def nodes_for(self, request: Request) -> Sequence[Node]:
        return needs.able(self._resources(request), self.nodes)

    def say(self, text: str) -> None:
        self.progress.note(text)

    def seconds_left(self) -> float:
        """For runs: what is left of the budget once time is set aside to conclude."""
        reserve = min(3 + 0.3 * (self._runs - self._unsent_from), (self._options.budget or 0) / 4)
        waited = self._waited_seconds + (self.lock.waited_seconds if self.lock else 0)
        return self._deadline + waited - time.monotonic() - reserve

    def run(self, command: Command) -> None:
        self._pass_on_notices()
        for batch in command.batches(self):
            if blocks := batch.blocks if batch.again else self._undone(batch.blocks):
                self._run_batch(replace(batch, blocks=blocks))

    def _undone(self, blocks: Sequence[Sequence[Request]]) -> list[Sequence[Request]]:
        infos, kind = self.study.infos(), type(blocks[0][0].labels) if blocks else Labels
        done = {replace(infos[one].labels(kind), **vars(Labels())) for one in self.study.usable_folders()}
        return [block for block in blocks if block[0].labels not in done]

    def _run_batch(self, batch: Batch) -> None:
        if self._runs + sum(map(len, batch.blocks)) > _MOST_RUNS:
            raise UsageError(f"A study holds at most {_MOST_RUNS:,} runs. Ask for fewer, or split it.")
        planned = [self._order.sample(block, len(block)) for block in map(self._plan, batch.blocks)]
        if len(planned) > len(self.nodes) and self.slots > len(self.nodes):
            planned = [self._packing.packed(block) for block in planned]
        self.progress.begin(batch.doing, [(request, Path(folder)) for block in planned for request, folder in block])
        self._between_blocks()
        for ended, index in enumerate(self.executor.run(planned, self._tick), 1):
            self.study.arrivals += [Path(folder) for _, folder in planned[index]]
            self._gpu_placement.watch(planned[index], self.nodes)
            if self._packing.watch(planned[index]):
                planned[:] = map(self._packing.packed, planned)  # the executor reads each as it places it
            self._pass_on_notices()
            if ended < len(planned) and (self.seconds_left() < 0 or batch.until()):
                return
            if ended < len(planned):
                self._between_blocks()
            elif self.writer is not None and self.writer.wait(0) and self.writer.error is None:
                self._update_mlflow(self.writer)  # on another core, while the command works out what to run next

    def _run_aside(self, blocks: Sequence[Block], doing: str) -> None:
        """Runs that are no part of the study's answer."""
        self.progress.begin(doing, [])
        self._between_blocks()
        for _ in self.executor.run(blocks, self._tick):
            pass

    def _resources(self, request: Request) -> Resources:
        need = needs.resources_for(request, self._options, self.executor.possible_nodes)
        self._waited_seconds, self._spans = self.executor.provide(need), need.nodes
        could_have_gpu = any(node.gpus for node in self.executor.possible_nodes)
        if need.gpus is None and could_have_gpu and not any(node.gpus for node in self.nodes):
            self._note("No node with a GPU is up, so the runs are on CPUs. With --gpus 1 the autoscaler adds one.")
        uses_gpu = self._gpu_placement.may_use_gpu(request) if need.gpus is None else need.gpus > 0
        return replace(need, one_kind_of_gpu=uses_gpu)

    def _note(self, text: str) -> None:
        if text not in self.executor.notices:
            self.executor.notices.append(text)

    def _tick(self) -> float:
        self._pass_on_notices()
        self.progress.tick()
        return self.seconds_left()

    def _plan(self, requests: Sequence[Request]) -> Block:
        self._blocks += 1
        block, left, options = [], self.seconds_left(), self._options
        for request in requests:
            self._runs += 1
            request = replace(
                request.with_secrets(),
                program=splicing.patched(request.program, request.change.text_edits),
                labels=replace(request.labels, block=self._blocks, block_size=len(requests)),
                resources=self._resources(request),
                timeout=max(left, 1.0) if left < math.inf else None,
                stall_limit=None if options.hang_after else request.stall_limit,
                hang_after=options.hang_after or request.hang_after or _HANG_SECONDS,
            )
            block.append((request, str(self.study.folder / "runs" / f"{self._runs:04}")))
        return block

    def _pass_on_notices(self) -> None:
        if new := self.executor.notices[self._notices_said :]:
            self._notices_said += len(new)
            self.say("\n".join(new))
            known = self.study.decided("cluster notes", list[str]) or []
            self.study.decide("cluster notes", list(dict.fromkeys([*known, *new]))[:20])

    def _update_mlflow(self, writer: Writer) -> None:
        if self.seconds_left() > _SYNC_EVERY_SECONDS:
            writer.request()
            self._synced = math.inf

    def _between_blocks(self) -> None:
        """MLflow is updated between blocks, never beside one on this machine."""
        if self.executor.timing_here or self.writer is None:
            return
        if time.monotonic() - self._synced > _SYNC_EVERY_SECONDS:
            self._update_mlflow(self.writer)
        if not self.writer.wait_while_working(max(0.0, self.seconds_left() / 10)):
            self.writer.pause()  # stuck on a server or a lock, or out of time: the study does not wait
        elif self._synced == math.inf:
            self._unsent_from = self._runs
        self._synced = min(self._synced, time.monotonic())
        if self.lock is not None:
            self.lock.take()
