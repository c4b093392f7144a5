"""A study in progress: its Ray, its budget, its progress and its MLflow writer."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import random
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from paceline.cluster import local
from paceline.cluster.pool import Block, Pool
from paceline.errors import PacelineError
from paceline.report.progress import Progress
from paceline.runner import guarding
from paceline.runner.request import Request
from paceline.studies import ending
from paceline.studies.load import reader_for
from paceline.studies.options import Options
from paceline.tracking.study import Study
from paceline.tracking.writer import Writer
from paceline.workload import Program

if TYPE_CHECKING:
    from paceline.recording import Recording
    from paceline.result import Result

_SYNC_EVERY_SECONDS = 30
_WRITER_PATIENCE_SECONDS = 10


class Lab:
    def __init__(self, study: Study, options: Options, pool: Pool, writer: Writer, started: float) -> None:
        self.study, self.options, self.pool = study, options, pool
        self.progress = Progress(quiet=options.quiet)
        self._writer = writer
        self._deadline = started + (options.budget or math.inf)
        self._synced = time.monotonic()
        self._order = random.Random(study.plan["id"])
        self._runs = 0
        self._blocks = 0
        self._patience = _WRITER_PATIENCE_SECONDS

    def seconds_left(self) -> float:
        """For runs: what is left of the budget once time is set aside to conclude."""
        reserve = min(3 + 0.3 * self._runs, (self.options.budget or 0) / 4)
        return self._deadline - time.monotonic() - reserve

    def run(self, requests: Sequence[Request], doing: str) -> list[Recording]:
        """Run one block: one node, one run at a time, in random order. Results are in the order given."""
        return next(self.run_blocks([requests], doing))

    def run_blocks(self, blocks: Sequence[Sequence[Request]], doing: str) -> Iterator[list[Recording]]:
        planned = [self._plan(requests) for requests in blocks]
        shuffled = [self._order.sample(block, len(block)) for block in planned]
        self.progress.begin(doing, [(request, Path(folder)) for block in shuffled for request, folder in block])
        self._keep_writer_away()
        for index in self.pool.run(shuffled, self.progress.tick):
            yield [self.study.recording(Path(folder)) for _, folder in planned[index]]
            self._keep_writer_away()

    def _plan(self, requests: Sequence[Request]) -> Block:
        self._blocks += 1
        block = []
        for request in requests:
            self._runs += 1
            left = self.seconds_left()
            request = dataclasses.replace(
                request,
                labels={**request.labels, "block": self._blocks},
                timeout=request.timeout or (max(left, 1.0) if left < math.inf else None),
            )
            block.append((request, str(self.study.folder / "runs" / f"{self._runs:04}")))
        return block

    def _keep_writer_away(self) -> None:
        """MLflow is updated between blocks, never beside one on this machine."""
        if time.monotonic() - self._synced > _SYNC_EVERY_SECONDS and self.seconds_left() > _SYNC_EVERY_SECONDS:
            self._writer.request()
            self._synced = math.inf
        if not self._writer.wait(max(0.0, min(self._patience, self.seconds_left() / 10))):
            self._patience = 0  # it is stuck, and the study does not wait for it again
            self._writer.pause()
        self._synced = min(self._synced, time.monotonic())


def conduct(
    command: str,
    title: str,
    programs: Sequence[Program],
    options: Options,
    plan: dict[str, Any],
    experiment: Callable[[Lab], None],
) -> Result:
    """Carry a study from its folder to its result. However it ends, nothing is left running."""
    started = time.monotonic()
    guard = guarding.choose(os.environ) if local.is_private(options.address) else None
    workloads = [program.describe() for program in programs]
    study = Study.create(options.home, command, title, {"workloads": workloads, "options": options.stored() | plan})
    writer = Writer(study.folder)
    try:
        with contextlib.ExitStack() as stack:
            stack.enter_context(_terminating_politely())
            if not options.quiet:
                ending.say(f"{study.name}: starting. {guarding.announce(guard)}")
            pool = Pool(programs[0], options.address, stack)
            lab = Lab(study, options, pool, writer, started)
            stack.callback(lab.progress.end)
            read = reader_for(command)  # imports pandas, while there is no run to disturb

            pool.warm_up()
            experiment(lab)
            writer.request()  # while Ray shuts down
        outcome = read(study)
    except KeyboardInterrupt:
        ending.abandon(study, writer, "interrupted", "Interrupted.")
        ending.say(f"\n`paceline report{ending.home_option(study)} {study.name}` reads the runs that finished.")
        raise
    except PacelineError as error:
        ending.abandon(study, writer, "failed", str(error))
        raise
    except BaseException:
        writer.kill()
        raise
    return ending.conclude(study, outcome, writer, None if options.quiet else sys.stdout, "finished")


@contextlib.contextmanager
def _terminating_politely() -> Iterator[None]:
    """Treat SIGTERM like Ctrl+C, so that a scheduler's request to stop also tidies up."""
    ours = threading.current_thread() is threading.main_thread()
    if ours := ours and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
