"""Carry a study from its folder to its result. However it ends, nothing is left running."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from paceline.cluster import connection
from paceline.cluster.executor import WITHOUT_RAY, LocalExecutor
from paceline.cluster.on_ray import NoRoom, RayExecutor
from paceline.commands import conclusion
from paceline.commands.options import Invocation
from paceline.core.errors import PacelineError, UsageError
from paceline.core.workload import job_size, sources
from paceline.core.workload.program import Program
from paceline.report import hints
from paceline.report.progress import Progress
from paceline.report.result import Result
from paceline.report.tracking.writer import Writer
from paceline.sandbox import choice
from paceline.sandbox.network import support
from paceline.storage import programs as stored_programs
from paceline.storage.recording.info import Status
from paceline.storage.study import Study
from paceline.study.engine.blocks import BlockRunner
from paceline.study.engine.command import Command
from paceline.study.engine.home_lock import HomeLock


def start(command: type[Command], title: str, programs: Sequence[Program], given: Invocation, plan: object) -> Result:
    """`plan` holds the command's own options, which it gets back from `study.asked`."""
    if len({program.python for program in programs}) > 1:
        raise UsageError("The workloads of one study must use the same Python.")
    programs = [sources.frozen(job_size.for_gpus(program, given.options.gpus)) for program in programs]
    choice.choose(os.environ)  # so that a wrong choice is refused before there is a study
    require_closed_network(given)
    study = Study.create(given.home, command.name, title, [one.describe() for one in programs], given.stored, plan)
    with study.driven():
        with _disk_errors(study):
            stored_programs.store(study, programs)
        return run_study(command(study), programs, given)


def _runs_here(address: str | None) -> bool:
    return address == WITHOUT_RAY or connection.is_private(address)


def require_closed_network(given: Invocation) -> None:
    """On a joined cluster each node answers for itself."""
    if _runs_here(given.options.address) and (objection := support.objection(given.options.allow_hosts)):
        raise UsageError(f"The study was not started: {objection}.")


def run_study(command: Command, programs: Sequence[Program], given: Invocation) -> Result:
    study, started, progress = command.study, time.monotonic(), Progress(quiet=given.quiet)
    address, resume = given.options.address, hints.on_study("resume", study)
    private, allowed = _runs_here(address), given.options.allow_hosts
    programs = [replace(program, allowed_hosts=allowed) for program in programs]
    sandbox = choice.announce(os.environ, programs[0]) if private else choice.ON_A_CLUSTER
    covered, separator, uncovered = sandbox.partition(" Not covered:")
    progress.note(f"{study.name}: starting. {covered} {support.announce(allowed)}{separator}{uncovered}")
    with contextlib.ExitStack() as outer:
        outer.enter_context(_terminating_politely())
        lock = HomeLock(study.home, progress.note) if private else None
        if lock is not None:
            outer.callback(lock.release)
            with _disk_errors(study):
                lock.take()
        writer = Writer(study.folder)
        outer.callback(writer.kill)
        try:
            with contextlib.ExitStack() as stack, _disk_errors(study):
                stack.callback(progress.end)
                executor = (
                    LocalExecutor(programs, stack)
                    if address == WITHOUT_RAY
                    else RayExecutor(programs, address, stack, progress.note)
                )
                stack.callback(_note_edits, study, programs)
                BlockRunner(study, programs, executor, progress, started, given.options.storage, writer, lock).run(
                    command
                )
                writer.request()  # while Ray shuts down
            outcome = command.read()
        except KeyboardInterrupt:
            progress.note(f"\nInterrupted. `{resume}` finishes it.")
            conclusion.abandon(study, writer, Status.INTERRUPTED, "Interrupted.")
            raise
        except NoRoom as error:
            conclusion.abandon(study, writer, Status.INTERRUPTED, str(error))
            raise PacelineError(f"{error} Once they are free, `{resume}` goes on.") from None
        except PacelineError as error:
            conclusion.abandon(study, writer, Status.FAILED, str(error))
            raise
        return conclusion.conclude(study, outcome, writer, None if given.quiet else sys.stdout, Status.FINISHED)


def _note_edits(study: Study, programs: Sequence[Program]) -> None:
    if names := sorted({name for program in programs for name in sources.edited(program)}):
        study.decide("edited", names)


@contextlib.contextmanager
def _disk_errors(study: Study) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PacelineError(
            f"Cannot write to {study.folder}: {error.strerror or error}. The runs that finished are kept: "
            f"put that right, then run `{hints.on_study('resume', study)}`."
        ) from None


@contextlib.contextmanager
def _terminating_politely() -> Iterator[None]:
    """Treat SIGTERM and a closed terminal like Ctrl+C, so that they also tidy up."""
    numbers = [signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)]
    ours = threading.current_thread() is threading.main_thread()
    numbers = [number for number in numbers if ours and signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
