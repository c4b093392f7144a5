"""The account of a training that was seen only from outside: shares of wall time, by stack samples alone.

No hook tells the phase there, and nothing links backward time to the forward statement. That time gets no line.
"""

import itertools
import linecache
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from paceline.analysis.names import CHORE, EVALUATES, FEEDS, IN_DATASET, IN_MODEL, UPDATES, WAITS, Kind, names_in
from paceline.core.policy import POLICY
from paceline.core.values import Where, Word
from paceline.probe import frames, frameworks, source
from paceline.probe.frameworks import Part
from paceline.probe.stream import BACKWARD, DATA, FORWARD, OPTIMIZER
from paceline.recording.glimpse import Frame, Frames, Glimpse, Seen

FEWEST_SAMPLES = 20
_LIBRARY = re.compile(r"[/\\](lib|lib64)[/\\]python3\.\d+t?[/\\]|[/\\]paceline[/\\](probe|bootstrap|core|settings)")
_COLLECTIVES = ("distributed_c10d.py", "_functional_collectives.py", "fsdp", "parallel/distributed.py")
_READS_BACK = re.compile(r"\.(item|cpu|tolist|numpy|synchronize|cuda|to)\(|\bfloat\(")
_BLOCKED = ("wait", "select", "poll", "_recv", "_wait_for_tstate_lock", "acquire")
_STRAGGLING_SHARE = 0.25


class Doing(Word):
    """Where a row's line is unknown, or is not the whole story."""

    BACKWARD = "backward"
    UPDATE = "update"
    COLLECTIVE = "collective"
    FRAMEWORK = "framework"
    EVALUATION = "evaluation"
    LOADING = "loading"
    AWAITING_WORKERS = "awaiting workers"
    IN_WORKER = "in a worker"
    LOOPS = "loops"
    AWAITING_GPU = "awaiting the GPU"


@dataclass(frozen=True)
class Share:
    where: Where | None
    kind: Kind
    doing: Doing | None = None
    caller: Where | None = field(default=None, compare=False)  # the statement in the training loop
    share: float = field(default=0.0, compare=False)
    visits: int = field(default=0, compare=False)  # the times that the samples came back to it


@dataclass(frozen=True, kw_only=True)
class Trainer:
    pid: int
    rank: int | None
    samples: int
    rows: Sequence[Share]  # most time first
    trains: bool  # a backward pass or an update was seen
    workers_busy: float | None

    def share_of(self, *doings: Doing) -> float:
        return sum(row.share for row in self.rows if row.doing in doings)


def _phase(stack: Frames) -> int | None:
    return frames.phase_of((file, function) for file, _, function in reversed(stack))


def _is_own(frame: Frame) -> bool:
    return frames.owner_of(frame[0]) == frames.USER and not _LIBRARY.search(frame[0])


def _in_worker(stack: Frames) -> Frames | None:
    """A forked worker still has its parent's frames beneath its own."""
    return next((stack[at:] for at, frame in enumerate(stack) if frame[2] == "_worker_loop"), None)


def _loading(below: Sequence[Frame]) -> Doing:
    return Doing.AWAITING_WORKERS if "_get_data" in str(below) else Doing.LOADING


class _Reader:
    """Tells what one thread's stacks are for, from where its training loop is seen to call the model."""

    def __init__(self, samples: Sequence[Frames], root: str, on_gpu: bool) -> None:
        self._root, self._on_gpu = root, on_gpu
        self._files = sorted({frame[0] for stack in samples for frame in stack if _is_own(frame)})
        self._training: dict[tuple[str, str], set[int]] = defaultdict(set)
        self._forward: dict[tuple[str, str], set[int]] = defaultdict(set)
        for stack in set(samples):
            if (phase := _phase(stack)) in (BACKWARD, OPTIMIZER, FORWARD):
                for where in self._lines(stack):
                    (self._forward if phase == FORWARD else self._training)[where.file, where.function].add(where.line)
        # Without any, the model is plain tensor code, and may begin anywhere before the backward pass.
        self._has_modules = bool(self._forward or self._find(r"\bnn\.[A-Z]"))

    def _statement(self, file: str, line: int, function: str) -> Where:
        where = source.statement(self._root + file, line, function)
        return replace(where, file=file, name="")

    def _lines(self, stack: Frames) -> tuple[Where, ...]:
        return tuple(where for where, _ in itertools.groupby(self._statement(*one) for one in stack if _is_own(one)))

    def _find(self, *patterns: str) -> Where | None:
        found = source.find([self._root + file for file in self._files], *patterns)
        return found and replace(found, file=found.file.removeprefix(self._root), name="")

    def of(self, stack: Frames) -> Share:
        lines, phase = self._lines(stack), _phase(stack)
        below = list(itertools.takewhile(lambda frame: not _is_own(frame), reversed(stack)))[::-1]
        in_library = " ".join(frame[0] for frame in below)
        if phase == BACKWARD and "_engine_run_backward" in (frame[2] for frame in below):
            return Share(None, Kind.MODEL, Doing.BACKWARD)
        if below and any(mark in below[-1][0] for mark in _COLLECTIVES):
            return Share(None, Kind.WAITING, Doing.COLLECTIVE)
        if "/torch/optim/" in in_library and "lr_scheduler" not in in_library and _phase(tuple(below)) != FORWARD:
            return Share(None, Kind.MODEL, Doing.UPDATE)
        if (framed := self._under_framework(stack, below, phase)) is not None:
            return framed
        if not lines or re.search(r"\bbackward\(", lines[-1].text):
            return Share(None, Kind.MODEL, Doing.BACKWARD) if lines else Share(None, Kind.DISPATCH, Doing.FRAMEWORK)
        path, place = self._path(lines)
        call = f"{os.path.basename(below[0][0]).removesuffix('.py')}.{below[0][2]}" if below else None
        found = Share(path[-1], Kind.INPUT, None, path[0] if len(path) > 1 else None)
        names, own = names_in(path, call), names_in(path[-1:], call)
        if EVALUATES.search(names) or (phase == FORWARD and place > 0):
            return Share(path[0], Kind.UPKEEP, Doing.EVALUATION)
        if phase == DATA or any(one.function in IN_DATASET for one in lines):
            return replace(found, doing=_loading(below))
        if self._on_gpu and _READS_BACK.search(path[-1].text):
            return Share(None, Kind.WAITING, Doing.AWAITING_GPU)
        if WAITS.search(own) or (below and below[-1][2] in _BLOCKED):
            return replace(found, kind=Kind.WAITING)
        if CHORE.search(names):
            return replace(found, kind=Kind.UPKEEP)
        in_model = phase is not None or place == 0 or any(one.function in IN_MODEL for one in path)
        if in_model or UPDATES.search(path[-1].text) or not (self._has_modules or FEEDS.search(names) or place > 0):
            loops = phase != OPTIMIZER and not below and self._loops_around(path) > 1
            return replace(found, kind=Kind.DISPATCH, doing=Doing.LOOPS) if loops else replace(found, kind=Kind.MODEL)
        return replace(found, kind=Kind.UPKEEP if place > 0 and not FEEDS.search(names) else Kind.INPUT)

    def _under_framework(self, stack: Frames, below: Sequence[Frame], phase: int | None) -> Share | None:
        """`trainer.fit(...)` is never the answer: the argument that controls the work is."""
        known = [
            (one, frame in below)
            for frame in stack
            for one in frameworks.BY_NAME.get(frame[2], ())
            if frame[0].removesuffix(".py").replace(os.sep, ".").endswith(one.module)
        ]
        for one, innermost in known:
            if one.part == Part.EVALUATION or (innermost and one.part in (Part.SAVING, Part.LOGGING, Part.PROGRESS)):
                doing = Doing.EVALUATION if one.part == Part.EVALUATION else None
                return Share(self._find(*one.arguments), Kind.UPKEEP, doing)
        if not any(innermost and one.part == Part.LOOP for one, innermost in known):
            return None
        if phase == DATA:
            return Share(self._find(r"DataLoader\("), Kind.INPUT, _loading(below))
        return Share(None, Kind.MODEL if phase == FORWARD else Kind.DISPATCH, Doing.FRAMEWORK)

    def _path(self, lines: tuple[Where, ...]) -> tuple[tuple[Where, ...], int]:
        """The calls from the training loop on; and whether that is before the model's call (-1), after the update (1)
        or between the two (0).
        """
        for at, where in reversed(list(enumerate(lines))):
            if known := self._training.get((where.file, where.function)):
                calls = [line for line in self._forward.get((where.file, where.function), ()) if line <= min(known)]
                calls += [where.line] * (where.line < min(known) and self._makes_the_loss(where, known))
                place = 1 if where.line > max(known) else 0 if where.line >= min(calls or known) else -1
                return lines[min(at + (where.line in known), len(lines) - 1) :], place
        return lines, -1

    def _makes_the_loss(self, where: Where, training: set[int]) -> bool:
        """A small model's own call may be in no sample."""
        texts = " ".join(self._statement(where.file, line, where.function).text for line in training)
        return any(re.match(rf"{name}\s*\+?=", where.text) for name in re.findall(r"(\w+)\)?\.backward\(", texts))

    def _loops_around(self, path: tuple[Where, ...]) -> int:
        """Within the functions that the training loop calls."""
        count = 0
        for where in path[1:]:
            above, depth = linecache.getlines(self._root + where.file)[: where.line], math.inf
            for text in (text for text in reversed(above) if text.strip()):
                if (indent := len(text) - len(text.lstrip())) < depth:
                    count, depth = count + text.lstrip().startswith(("for ", "while ")), indent
                    if text.lstrip().startswith(("def ", "async def ")):
                        break
        return count


def _shares(samples: Sequence[Frames], reader: _Reader) -> list[Share]:
    read = {stack: reader.of(stack) for stack in set(samples)}
    series = [read[stack] for stack in samples]
    counts, visits = Counter(series), Counter(one for one, _ in itertools.groupby(series))
    return [replace(one, share=count / len(series), visits=visits[one]) for one, count in counts.most_common()]


def _main_thread(process: Seen) -> Sequence[Frames]:
    """The one that trains; or else the one that runs the script."""

    def weight(samples: Sequence[Frames]) -> tuple[bool, int]:
        trains = any(_phase(stack) in (BACKWARD, OPTIMIZER) and stack[0][2] != "apply" for stack in samples if stack)
        return trains, sum(bool(stack) and stack[0][2] in ("<module>", "_run_module_as_main") for stack in samples)

    samples = [stack for stack in max(process.threads, key=weight, default=()) if stack]
    # A stack that changed while it was being read lacks its outer frames.
    roots = Counter((stack[0][0], stack[0][2]) for stack in samples).most_common(1)
    return [stack for stack in samples if (stack[0][0], stack[0][2]) == roots[0][0]]


def _trainer(process: Seen, workers: Sequence[Seen], root: str, on_gpu: bool) -> Trainer:
    samples = _main_thread(process)
    reader = _Reader(samples, root, on_gpu)
    rows = _shares(samples, reader)
    looked_at = [own for one in workers for thread in one.threads for stack in thread if (own := _in_worker(stack))]
    working = [stack for stack in looked_at if _phase(stack) == DATA]
    busy = len(working) / len(looked_at) if looked_at else None
    theirs = [one for one in _shares(working, _Reader(working, root, False)) if one.where]
    waiting = [one for one in rows if one.doing == Doing.AWAITING_WORKERS]
    if theirs and waiting and busy:
        # Workers that idle are not what it waits for: the hand-over is.
        moved = min(1.0, busy / 0.8)
        total, visits = moved * sum(one.share for one in waiting), sum(one.visits for one in waiting)
        kept = 1 - moved * sum(one.share for one in theirs)
        rows = [replace(one, share=one.share * kept) if one in waiting else one for one in rows]
        rows += [
            replace(one, kind=Kind.INPUT, doing=Doing.IN_WORKER, share=one.share * total, visits=visits)
            for one in theirs
        ]
    return Trainer(
        pid=process.pid,
        rank=process.rank,
        samples=len(samples),
        rows=sorted((one for one in rows if one.share > 1e-9), key=lambda one: -one.share),
        trains=any(one.doing in (Doing.BACKWARD, Doing.UPDATE) for one in rows),
        workers_busy=busy,
    )


def trainers_in(glimpse: Glimpse, *, on_gpu: bool) -> list[Trainer]:
    """The ranks in order, or the one process. A launcher is none."""
    workers = [
        one
        for one in glimpse.processes
        if one.is_worker or any(_in_worker(stack) for thread in one.threads for stack in thread[:3])
    ]
    found = [
        _trainer(one, [worker for worker in workers if worker.parent == one.pid], glimpse.root, on_gpu)
        for one in glimpse.processes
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
    return [one for one in sorted(found, key=lambda one: -one.share) if one.share >= _least_share(one)]


def _least_share(row: Share) -> float:
    if row.doing == Doing.LOOPS:  # their part of the backward pass is as large again, and is not seen
        return POLICY.usual_input_share / 2
    by_kind = POLICY.usual_input_share if row.kind == Kind.INPUT else POLICY.locating_share
    return POLICY.evaluation_share if row.doing == Doing.EVALUATION else by_kind
