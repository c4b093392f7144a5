"""The account of a training that was seen only from outside: shares of wall time, by stack samples alone.

Nothing links backward time to the forward statement there, so that time gets no line.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from paceline.analysis.names import Kind
from paceline.analysis.outside_stacks import Doing, Reader, Share, in_worker, is_blocked, phase_of
from paceline.core.policy import POLICY
from paceline.core.values import Location
from paceline.probe.stream import BACKWARD, DATA, OPTIMIZER
from paceline.storage.recording.snapshot import Frames, Seen, Snapshot, Thread

FEWEST_SAMPLES = 20
_STRAGGLING_SHARE = 0.25
_BUSY_SHARE, _SATURATED_SHARE = 0.5, 0.8


@dataclass(frozen=True, kw_only=True)
class Trainer:
    pid: int
    rank: int | None
    samples: int
    rows: Sequence[Share]  # most time first
    trains: bool  # a backward pass or an update was seen
    workers_busy: float | None
    gil_holder: Location | None  # in another thread, which runs while this one does not

    def share_of(self, *doings: Doing) -> float:
        return sum(row.share for row in self.rows if row.doing in doings)


def _shares(samples: Sequence[Frames], reader: Reader) -> list[Share]:
    read = {stack: reader.of(stack) for stack in set(samples)}
    series = [read[stack] for stack in samples]
    counts, visits = Counter(series), Counter(one for one, _ in itertools.groupby(series))
    return [replace(one, share=count / len(series), visits=visits[one]) for one, count in counts.most_common()]


def _whole(thread: Thread) -> list[Frames]:
    """A stack that changed while it was being read lacks its outer frames."""
    samples = [stack for stack in thread.samples if stack]
    roots = Counter((stack[0][0], stack[0][2]) for stack in samples).most_common(1)
    return [stack for stack in samples if (stack[0][0], stack[0][2]) == roots[0][0]]


def _is_autograds(thread: Thread) -> bool:
    """Python has not started it, and it does not run the script."""
    roots = {stack[0][2] for stack in thread.samples if stack}
    return not roots & {"_bootstrap", "<module>", "_run_module_as_main"}


def _with_hooks(samples: Sequence[Frames], autograd_threads: Sequence[Thread]) -> list[Frames]:
    """On a GPU, backward hooks run in autograd's threads. Put them where a CPU has them: under `backward()`."""
    in_hooks = [stack for thread in autograd_threads for stack in thread.samples if stack]
    waiting = [at for at, stack in enumerate(samples) if stack[-1][2] == "_engine_run_backward"]
    joined, count = list(samples), min(len(in_hooks), len(waiting))
    for number in range(count):
        joined[waiting[number * len(waiting) // count]] += in_hooks[number * len(in_hooks) // count]
    return joined


def _claim_to_train(thread: Thread) -> tuple[bool, int]:
    """The one that trains comes first; or else the one that runs the script."""
    samples = [stack for stack in thread.samples if stack]
    trains = any(phase_of(stack) in (BACKWARD, OPTIMIZER) and stack[0][2] != "apply" for stack in samples)
    return trains and not _is_autograds(thread), sum(
        stack[0][2] in ("<module>", "_run_module_as_main") for stack in samples
    )


def _own_lines(samples: Sequence[Frames], root: str, doing: Doing) -> list[Share]:
    """Of a worker or a thread. Neither trains, so what it does is input, unless it is a thread's chore."""
    return [
        replace(one, doing=doing, kind=one.kind if (one.kind, doing) == (Kind.UPKEEP, Doing.IN_THREAD) else Kind.INPUT)
        for one in _shares(samples, Reader(samples, root, False))
        if one.where
    ]


def _handed_over(rows: list[Share], awaiting: Doing, theirs: Sequence[Share], busy: float | None) -> list[Share]:
    """The wait goes to the lines of those that it is for. If they idle, it is for something else."""
    waiting = [one for one in rows if one.doing == awaiting]
    moved = min(1.0, (busy or 0) / _SATURATED_SHARE)
    total, visits = moved * sum(one.share for one in waiting), sum(one.visits for one in waiting)
    kept = 1 - moved * sum(one.share for one in theirs)
    return [
        *(replace(one, share=one.share * kept) if one in waiting else one for one in rows),
        *(replace(one, share=one.share * total, visits=max(visits, one.visits)) for one in theirs),
    ]


def _is_held_up(process: Seen, main: Thread, rivals: Sequence[Thread], rows: Sequence[Share]) -> bool:
    """It is mostly off the cores, in lines that wait for nothing: so for the GIL, if another thread is busy."""
    waits = [Doing.AWAITING_WORKERS, *[Doing.BACKWARD] * (process.on_gpu or process.rank is not None)]
    waiting = sum(one.share for one in rows if one.kind == Kind.WAITING or one.doing in waits)
    # Each time that it wakes to ask for the GIL it may queue for a core, so its own queueing tells nothing. Its
    # rivals show what a thread gets that wants a core throughout.
    granted = sum(one.running or 0 for one in rivals) / sum(one.busy or 0 for one in rivals)
    return main.running is not None and main.running < (_BUSY_SHARE - waiting) * granted


def _trainer(process: Seen, workers: Sequence[Seen], root: str, on_gpu: bool) -> Trainer:
    main, *others = sorted(process.threads, key=_claim_to_train, reverse=True)
    samples = _whole(main)
    if on_gpu:
        samples = _with_hooks(samples, [thread for thread in others if _is_autograds(thread)])
        others = [thread for thread in others if not _is_autograds(thread)]
    rows = _shares(samples, Reader(samples, root, on_gpu))
    # An idle thread's stack looks like a busy one's, so they are told apart by their time on a core.
    others = [one for one in others if (one.busy or 0) >= _BUSY_SHARE / len(others)]
    beside = [stack for one in others for stack in _whole(one) if not is_blocked(stack)]
    in_threads, threads_busy = _own_lines(beside, root, Doing.IN_THREAD), sum(one.busy or 0 for one in others)
    held_up = in_threads and threads_busy >= _BUSY_SHARE and _is_held_up(process, main, others, rows)
    in_workers = (in_worker(stack) for one in workers for thread in one.threads for stack in thread.samples)
    looked_at = [stack for stack in in_workers if stack]
    working = [stack for stack in looked_at if phase_of(stack) == DATA]
    busy = len(working) / len(looked_at) if looked_at else None
    rows = _handed_over(rows, Doing.AWAITING_WORKERS, _own_lines(working, root, Doing.IN_WORKER), busy)
    rows = _handed_over(rows, Doing.AWAITING_THREAD, in_threads, threads_busy)
    return Trainer(
        pid=process.pid,
        rank=process.rank,
        samples=len(samples),
        rows=sorted((one for one in rows if one.share > 1e-9), key=lambda one: -one.share),
        trains=any(one.doing in (Doing.BACKWARD, Doing.UPDATE) for one in rows),
        workers_busy=busy,
        gil_holder=in_threads[0].where if held_up else None,
    )


def trainers_in(snapshot: Snapshot, *, on_gpu: bool) -> list[Trainer]:
    """The ranks in order, or the one process. A launcher is none."""
    workers = [
        one
        for one in snapshot.processes
        if one.is_worker or any(in_worker(stack) for thread in one.threads for stack in thread.samples[:3])
    ]
    found = [
        _trainer(one, [worker for worker in workers if worker.parent == one.pid], snapshot.root, on_gpu)
        for one in snapshot.processes
        if one.threads and not any(one is worker for worker in workers)
    ]
    found = [one for one in found if one.samples >= FEWEST_SAMPLES]
    ranks = [one for one in found if one.trains or one.rank is not None or one.share_of(Doing.COLLECTIVE)]
    if len(ranks) < 2:
        return ranks or found[:1]
    # mp.spawn starts its ranks in order, and under Lightning the first process is rank 0.
    numbered = [replace(one, rank=at if one.rank is None else one.rank) for at, one in enumerate(ranks)]
    return sorted(numbered, key=lambda one: one.rank or 0)


def straggler_among(ranks: Sequence[Trainer]) -> Trainer | None:
    """The others wait for it in their backward passes and collectives, so it spends clearly least time in those."""
    first, *others = sorted(ranks, key=_together)
    return first if others and _together(others[0]) - _together(first) >= _STRAGGLING_SHARE else None


def _together(rank: Trainer) -> float:
    return rank.share_of(Doing.BACKWARD, Doing.COLLECTIVE)


def costly(trainer: Trainer) -> list[Share]:
    """The statements outside the model's arithmetic that take as much as `diagnose` would locate."""
    # A helper's lines count together, under the one that takes most.
    groups: dict[object, list[Share]] = defaultdict(list)
    for row in (row for row in trainer.rows if row.where and row.kind != Kind.MODEL):
        groups[row.caller or row.where, row.kind].append(row)
    found = [replace(rows[0], share=sum(one.share for one in rows)) for rows in groups.values()]
    return [one for one in sorted(found, key=lambda one: -one.share) if one.share >= least_share(one)]


def least_share(row: Share) -> float:
    """Of the time, from which such a row is a finding."""
    if row.doing == Doing.LOOPS:  # their part of the backward pass is as large again, and is not seen
        return POLICY.usual_input_share / 2
    by_kind = POLICY.usual_input_share if row.kind == Kind.INPUT else POLICY.locating_share
    return POLICY.evaluation_share if row.doing == Doing.EVALUATION else by_kind
