"""Carry a study from its folder to its result. However it ends, nothing is left running."""

from __future__ import annotations

import contextlib
import importlib
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from paceline.cluster import direct, local
from paceline.cluster.pool import Pool
from paceline.errors import PacelineError, UsageError
from paceline.report.progress import Progress
from paceline.runner import guarding
from paceline.runner.request import Request
from paceline.studies import ending
from paceline.studies.lab import Lab
from paceline.studies.load import reader_for
from paceline.studies.options import Options
from paceline.studies.turns import Turns
from paceline.tracking import programs as stored_programs
from paceline.tracking.study import Study
from paceline.tracking.writer import Writer
from paceline.workload import Program

if TYPE_CHECKING:
    from paceline.result import Result


def conduct(command: str, title: str, programs: Sequence[Program], options: Options, plan: dict[str, Any]) -> Result:
    """`plan` is what the command's own `experiment(lab)` finds in `lab.plan`."""
    if len({program.python for program in programs}) > 1:
        raise UsageError("The workloads of one study must use the same Python.")
    guarding.choose(os.environ)  # so that a wrong choice is refused before there is a study
    workloads = [program.describe() for program in programs]
    study = Study.create(options.home, command, title, {"workloads": workloads, "options": options.stored() | plan})
    with _disk_errors(study):
        stored_programs.store(study, programs)
    return carry_on(study, programs, options)


def carry_on(study: Study, programs: Sequence[Program], options: Options) -> Result:
    started, progress = time.monotonic(), Progress(quiet=options.quiet)
    private = options.address == direct.ADDRESS or local.is_private(options.address)
    progress.note(f"{study.name}: starting. {guarding.announce(guarding.choose(os.environ) if private else None)}")
    with contextlib.ExitStack() as outer:
        outer.enter_context(_terminating_politely())
        turns = Turns(study.home, progress.note) if private else None
        if turns is not None:
            outer.callback(turns.end)
            turns.take()
        writer = Writer(study.folder)
        outer.callback(writer.kill)
        try:
            with contextlib.ExitStack() as stack, _disk_errors(study):
                stack.callback(progress.end)
                with_ray = options.address != direct.ADDRESS
                pool = Pool(programs, options.address, stack) if with_ray else direct.Direct(programs, stack)
                pool.nodes_for([Request(program=programs[0], arm="", settings=options.settings)])
                lab = Lab(
                    study=study,
                    programs=programs,
                    options=options,
                    pool=pool,
                    writer=writer,
                    progress=progress,
                    turns=turns,
                    started=started,
                )
                read = reader_for(study.plan["command"])  # imports pandas, while there is no run to disturb
                pool.warm_up()
                importlib.import_module(f"paceline.studies.{study.plan['command']}").experiment(lab)
                writer.request()  # while Ray shuts down
            outcome = read(study)
        except KeyboardInterrupt:
            progress.note(f"\nInterrupted. `paceline resume{ending.home_option(study)} {study.name}` finishes it.")
            ending.abandon(study, writer, "interrupted", "Interrupted.")
            raise
        except PacelineError as error:
            ending.abandon(study, writer, "failed", str(error))
            raise
        return ending.conclude(study, outcome, writer, None if options.quiet else sys.stdout, "finished")


@contextlib.contextmanager
def _disk_errors(study: Study) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PacelineError(
            f"Cannot write to {study.folder}: {error.strerror or error}. The runs that finished are kept: "
            f"put that right, then run `paceline resume{ending.home_option(study)} {study.name}`."
        ) from None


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
