"""The account of a training that `attach` saw from outside: shares of wall time, by stack samples alone.

Nothing links backward time to the forward statement there, so that time gets no line.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from paceline.analysis.concurrency import BUSY_SHARE, hand_over, lost_to_gil, share_waited_for
from paceline.analysis.kinds import Kind, StackActivity
from paceline.analysis.outside_stacks import OutsideRow, OutsideStacks, is_blocked, phase_of, worker_frames
from paceline.core.policy import POLICY
from paceline.core.values import Location
from paceline.probe.stream import BACKWARD, DATA, OPTIMIZER
from paceline.storage.recording.snapshot import Frames, SampledProcess, SampledThread, Snapshot

_FEWEST_SAMPLES = 20  # with fewer, each one moves a share by more than 5%
_STRAGGLING_SHARE = 0.25  # of the time; equal ranks' shares of backward and collectives differ by less
_HIDDEN_WAIT_SHARE = 0.1  # of the time; waits within C code, such as for a disk, show in no Python stack
_NEGLIGIBLE_SHARE = 1e-9  # rounding
_SCRIPT_ROOTS = ("<module>", "_run_module_as_main")


@dataclass(frozen=True, kw_only=True)
class TrainingProcess:
    """One training process or rank, and where its time goes."""

    pid: int
    rank: int | None
    samples: int
    rows: Sequence[OutsideRow]  # most time first
    trains: bool  # a backward pass or an update was seen
    workers_busy: float | None
    gil_holder: Location | None  # in another thread, which runs while this one does not

    def share_of(self, *doings: StackActivity) -> float:
        return sum(row.share for row in self.rows if row.doing in doings)


def trainers_in(snapshot: Snapshot, *, on_gpu: bool) -> list[TrainingProcess]:
    """Return the ranks in order, or the one process that trains. A launcher is left out."""
    workers = [process for process in snapshot.processes if _is_worker(process)]
    trainers = []
    for process in snapshot.processes:
        if not process.threads or _is_worker(process):
            continue
        own_workers = [worker for worker in workers if worker.parent == process.pid]
        trainer = _trainer(process, own_workers, snapshot.root, on_gpu)
        if trainer.samples >= _FEWEST_SAMPLES:
            trainers.append(trainer)

    ranks = [trainer for trainer in trainers if _is_rank(trainer)]
    if len(ranks) <= 1:
        return ranks or trainers[:1]
    # mp.spawn starts its ranks in order, and under Lightning the first process is rank 0.
    numbered = [replace(rank, rank=order) if rank.rank is None else rank for order, rank in enumerate(ranks)]
    return sorted(numbered, key=lambda trainer: trainer.rank or 0)


def straggler_among(ranks: Sequence[TrainingProcess]) -> TrainingProcess | None:
    """The rank that spends clearly least time in backward passes and collectives, where the others wait for it."""
    least, *others = sorted(ranks, key=_synchronised_share)
    if others and _synchronised_share(others[0]) - _synchronised_share(least) >= _STRAGGLING_SHARE:
        return least
    return None


def hotspots_of(trainer: TrainingProcess) -> list[OutsideRow]:
    """The statements outside the model's arithmetic that take as much as `diagnose` would locate."""
    # A helper's lines count together, under the one that takes most.
    groups: dict[tuple[Location, Kind], list[OutsideRow]] = defaultdict(list)
    for row in trainer.rows:
        if row.where and row.kind != Kind.MODEL:
            groups[row.caller or row.where, row.kind].append(row)
    totals = [replace(rows[0], share=_total(rows)) for rows in groups.values()]
    return _largest_first([row for row in totals if row.share >= least_share(row)])


def least_share(row: OutsideRow) -> float:
    """The share of the time from which such a row is a finding."""
    if row.doing == StackActivity.LOOPS:  # their part of the backward pass is as large again, and is not seen
        return POLICY.usual_input_share / 2
    if row.doing == StackActivity.EVALUATION:
        return POLICY.evaluation_share
    return POLICY.usual_input_share if row.kind == Kind.INPUT else POLICY.locating_share


def _total(rows: Sequence[OutsideRow]) -> float:
    return sum(row.share for row in rows)


def _largest_first(rows: Sequence[OutsideRow]) -> list[OutsideRow]:
    return sorted(rows, key=lambda row: -row.share)


def _synchronised_share(rank: TrainingProcess) -> float:
    return rank.share_of(StackActivity.BACKWARD, StackActivity.COLLECTIVE)


def _is_rank(trainer: TrainingProcess) -> bool:
    return trainer.trains or trainer.rank is not None or trainer.share_of(StackActivity.COLLECTIVE) > 0


def _is_worker(process: SampledProcess) -> bool:
    first_stacks = [stack for thread in process.threads for stack in thread.samples[:3]]
    return process.is_worker or any(map(worker_frames, first_stacks))


def _trainer(process: SampledProcess, workers: Sequence[SampledProcess], root: str, on_gpu: bool) -> TrainingProcess:
    main, *others = sorted(process.threads, key=_claim_to_train, reverse=True)
    samples = _whole_stacks(main)
    if on_gpu:
        samples = _with_hooks(samples, [thread for thread in others if _is_autograd_thread(thread)])
        others = [thread for thread in others if not _is_autograd_thread(thread)]
    rows = _rows(samples, root, on_gpu)

    # An idle thread's stack looks like a busy one's, so they are told apart by their time on a core.
    busy_threads = [thread for thread in others if (thread.busy or 0) >= BUSY_SHARE / len(others)]
    thread_stacks = [stack for thread in busy_threads for stack in _whole_stacks(thread) if not is_blocked(stack)]
    thread_rows = _background_rows(thread_stacks, root, StackActivity.IN_THREAD)
    gil_holder = None
    if thread_rows and _waits_for_gil(process, main, busy_threads, rows):
        gil_holder = thread_rows[0].where

    worker_rows, workers_busy = _in_workers(workers, root)
    rows = _handed_over(rows, StackActivity.AWAITING_WORKERS, worker_rows, workers_busy or 0)
    rows = _handed_over(
        rows, StackActivity.AWAITING_THREAD, thread_rows, sum(thread.busy or 0 for thread in busy_threads)
    )
    return TrainingProcess(
        pid=process.pid,
        rank=process.rank,
        samples=len(samples),
        rows=_largest_first([row for row in rows if row.share > _NEGLIGIBLE_SHARE]),
        trains=any(row.doing in (StackActivity.BACKWARD, StackActivity.UPDATE) for row in rows),
        workers_busy=workers_busy,
        gil_holder=gil_holder,
    )


def _rows(samples: Sequence[Frames], root: str, on_gpu: bool) -> list[OutsideRow]:
    stacks = OutsideStacks(samples, root, on_gpu)
    row_of = {stack: stacks.row_of(stack) for stack in set(samples)}
    in_order = [row_of[stack] for stack in samples]
    visits = Counter(row for row, _ in itertools.groupby(in_order))
    counts = Counter(in_order).most_common()
    return [replace(row, share=count / len(samples), visits=visits[row]) for row, count in counts]


def _root_function(stack: Frames) -> str:
    _, _, function = stack[0]
    return function


def _whole_stacks(thread: SampledThread) -> list[Frames]:
    """Leave out the stacks that changed while they were being read: they lack their outer frames."""
    by_root: dict[tuple[str, str], list[Frames]] = defaultdict(list)
    for stack in filter(None, thread.samples):
        file, _, function = stack[0]
        by_root[file, function].append(stack)
    return max(by_root.values(), key=len, default=[])


def _is_autograd_thread(thread: SampledThread) -> bool:
    """Python has not started such a thread, and it does not run the script."""
    roots = {_root_function(stack) for stack in thread.samples if stack}
    return roots.isdisjoint({"_bootstrap", *_SCRIPT_ROOTS})


def _with_hooks(samples: Sequence[Frames], autograd_threads: Sequence[SampledThread]) -> list[Frames]:
    """On a GPU, backward hooks run in autograd's threads. Put them where a CPU has them: under `backward()`."""
    in_hooks = [stack for thread in autograd_threads for stack in thread.samples if stack]
    in_backward = [index for index, stack in enumerate(samples) if stack[-1][2] == "_engine_run_backward"]
    joined = list(samples)
    count = min(len(in_hooks), len(in_backward))
    for number in range(count):
        joined[in_backward[number * len(in_backward) // count]] += in_hooks[number * len(in_hooks) // count]
    return joined


def _claim_to_train(thread: SampledThread) -> tuple[bool, int]:
    """A sort key that puts the thread that trains highest, or else the one that runs the script."""
    stacks = [stack for stack in thread.samples if stack]
    trains = any(phase_of(stack) in (BACKWARD, OPTIMIZER) and _root_function(stack) != "apply" for stack in stacks)
    in_script = sum(_root_function(stack) in _SCRIPT_ROOTS for stack in stacks)
    return trains and not _is_autograd_thread(thread), in_script


def _background_rows(samples: Sequence[Frames], root: str, doing: StackActivity) -> list[OutsideRow]:
    """The rows of a worker or a thread. Neither trains, so what it does is input, unless it is a thread's upkeep."""
    rows = []
    for row in _rows(samples, root, on_gpu=False):
        if row.where:
            is_upkeep = row.kind == Kind.UPKEEP and doing == StackActivity.IN_THREAD
            rows.append(replace(row, doing=doing, kind=Kind.UPKEEP if is_upkeep else Kind.INPUT))
    return rows


def _in_workers(workers: Sequence[SampledProcess], root: str) -> tuple[list[OutsideRow], float | None]:
    """The workers' rows, and the share of the time in which they make batches."""
    samples = [stack for worker in workers for thread in worker.threads for stack in thread.samples]
    stacks = list(filter(None, map(worker_frames, samples)))
    if not stacks:
        return [], None
    working = [stack for stack in stacks if phase_of(stack) == DATA]
    return _background_rows(working, root, StackActivity.IN_WORKER), len(working) / len(stacks)


def _handed_over(
    rows: list[OutsideRow], awaiting: StackActivity, working: Sequence[OutsideRow], busy_share: float
) -> list[OutsideRow]:
    """Charge a wait to the lines of the workers or threads that it is for."""
    waiting = [row for row in rows if row.doing == awaiting]
    # The part of their work that has no statement stays with the wait.
    amount = _total(waiting) * share_waited_for(busy_share) * _total(working)
    factors = hand_over(amount, waiting=_total(waiting), working=_total(working))
    visits = sum(row.visits for row in waiting)
    kept = [replace(row, share=row.share * factors.waiting) if row.doing == awaiting else row for row in rows]
    moved = [replace(row, share=row.share * factors.working, visits=max(visits, row.visits)) for row in working]
    return kept + moved


def _waits_for_gil(
    process: SampledProcess, main: SampledThread, rivals: Sequence[SampledThread], rows: Sequence[OutsideRow]
) -> bool:
    rivals_busy = sum(thread.busy or 0 for thread in rivals)
    # Each time that it wakes to ask for the GIL it may queue for a core, so its own queueing tells nothing. Its
    # rivals show what a thread gets that wants a core throughout.
    granted = sum(thread.running or 0 for thread in rivals) / rivals_busy
    if main.running is None or not granted:
        return False
    waits = [StackActivity.AWAITING_WORKERS]
    if process.on_gpu or process.rank is not None:
        waits.append(StackActivity.BACKWARD)
    waiting = _total([row for row in rows if row.kind == Kind.WAITING or row.doing in waits])
    runnable = 1 - waiting - _HIDDEN_WAIT_SHARE
    return lost_to_gil(others_busy=rivals_busy, runnable=runnable, running=main.running / granted) is not None
