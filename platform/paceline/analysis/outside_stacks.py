"""What a stack that was read from outside is for. No hook tells the phase there, so the code has to."""

import itertools
import linecache
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from paceline.analysis.names import (
    CHORE,
    EVALUATES,
    FEEDS,
    IN_DATASET,
    IN_MODEL,
    MAY_WAIT_FOR_GPU,
    UPDATES,
    WAITS,
    Kind,
    names_in,
)
from paceline.core.values import Location, StrEnum
from paceline.probe import frames, frameworks, source
from paceline.probe.frameworks import FrameworkPart
from paceline.probe.stream import BACKWARD, DATA, FORWARD, OPTIMIZER
from paceline.storage.recording.snapshot import Frame, Frames

_LIBRARY = re.compile(r"[/\\](lib|lib64)[/\\]python3\.\d+t?[/\\]|[/\\]paceline[/\\](probe|bootstrap|core|settings)")
_COLLECTIVES = ("distributed_c10d.py", "_functional_collectives.py", "fsdp", "parallel/distributed.py")
_BLOCKED = ("wait", "select", "poll", "_recv", "_wait_for_tstate_lock", "acquire")
_TORN_SHARE = 0.1  # of a line's samples


class Doing(StrEnum):
    """Where a row's line is unknown, or is not the whole story."""

    BACKWARD = "backward"
    UPDATE = "update"
    COLLECTIVE = "collective"
    FRAMEWORK = "framework"
    EVALUATION = "evaluation"
    LOADING = "loading"
    AWAITING_WORKERS = "awaiting workers"
    IN_WORKER = "in a worker"
    AWAITING_THREAD = "awaiting a thread"
    IN_THREAD = "in a thread"
    LOOPS = "loops"
    AWAITING_GPU = "awaiting the GPU"


@dataclass(frozen=True)
class Share:
    where: Location | None
    kind: Kind
    doing: Doing | None = None
    caller: Location | None = field(default=None, compare=False)  # the statement in the training loop
    share: float = field(default=0.0, compare=False)
    visits: int = field(default=0, compare=False)  # the times that the samples came back to it


def phase_of(stack: Frames) -> int | None:
    return frames.phase_of((file, function) for file, _, function in reversed(stack))


def _is_own(frame: Frame) -> bool:
    return frames.owner_of(frame[0]) == frames.USER and not _LIBRARY.search(frame[0])


def is_blocked(stack: Frames) -> bool:
    return stack[-1][2] in _BLOCKED and not _is_own(stack[-1])


def in_worker(stack: Frames) -> Frames | None:
    """A forked worker still has its parent's frames beneath its own."""
    return next((stack[at:] for at, frame in enumerate(stack) if frame[2] == "_worker_loop"), None)


def _loading(below: Sequence[Frame]) -> Doing:
    return Doing.AWAITING_WORKERS if "_get_data" in str(below) else Doing.LOADING


class Reader:
    """Tells what one thread's stacks are for, from where its training loop is seen to call the model."""

    def __init__(self, samples: Sequence[Frames], root: str, on_gpu: bool) -> None:
        self._root, self._on_gpu = root, on_gpu
        self._files = sorted({frame[0] for stack in samples for frame in stack if _is_own(frame)})
        self._training: dict[tuple[str, str], set[int]] = defaultdict(set)
        self._forward: dict[tuple[str, str], set[int]] = defaultdict(set)
        seen: Counter[tuple[tuple[Location, ...], int | None]] = Counter()
        for stack, count in Counter(samples).items():
            seen[self._lines(stack), phase_of(stack)] += count
        under = Counter(lines[: at + 1] for lines, _ in seen.elements() for at in range(len(lines)))
        for (lines, phase), count in seen.items():
            # The caller can move on while a stack is read, and then seems to be in the call of an earlier line.
            if phase in (BACKWARD, OPTIMIZER, FORWARD) and count >= _TORN_SHARE * under[lines]:
                for where in lines:
                    (self._forward if phase == FORWARD else self._training)[where.file, where.function].add(where.line)
        # Without any, the model is plain tensor code, and may begin anywhere before the backward pass.
        self._has_modules = bool(self._forward or self._find(r"\bnn\.[A-Z]"))

    def _statement(self, file: str, line: int, function: str) -> Location:
        where = source.statement(self._root + file, line, function)
        return replace(where, file=file, name="")

    def _lines(self, stack: Frames) -> tuple[Location, ...]:
        return tuple(where for where, _ in itertools.groupby(self._statement(*one) for one in stack if _is_own(one)))

    def _find(self, *patterns: str) -> Location | None:
        found = source.find([self._root + file for file in self._files], *patterns)
        return found and replace(found, file=found.file.removeprefix(self._root), name="")

    def of(self, stack: Frames) -> Share:
        lines, phase = self._lines(stack), phase_of(stack)
        below = list(itertools.takewhile(lambda frame: not _is_own(frame), reversed(stack)))[::-1]
        in_library = " ".join(frame[0] for frame in below)
        if phase == BACKWARD and "_engine_run_backward" in (frame[2] for frame in below):
            return Share(None, Kind.MODEL, Doing.BACKWARD)
        if below and any(mark in below[-1][0] for mark in _COLLECTIVES):
            return Share(None, Kind.WAITING, Doing.COLLECTIVE)
        if "/torch/optim/" in in_library and "lr_scheduler" not in in_library and phase_of(tuple(below)) != FORWARD:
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
        if self._on_gpu and MAY_WAIT_FOR_GPU.search(path[-1].text):
            return Share(None, Kind.WAITING, Doing.AWAITING_GPU)
        if WAITS.search(own) or is_blocked(stack):
            for_thread = is_blocked(stack) and stack[-1][0].endswith("threading.py")
            return replace(found, kind=Kind.WAITING, doing=Doing.AWAITING_THREAD if for_thread else None)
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
            if one.part == FrameworkPart.EVALUATION or (
                innermost and one.part in (FrameworkPart.SAVING, FrameworkPart.LOGGING, FrameworkPart.PROGRESS)
            ):
                doing = Doing.EVALUATION if one.part == FrameworkPart.EVALUATION else None
                return Share(self._find(*one.arguments), Kind.UPKEEP, doing)
        if not any(innermost and one.part == FrameworkPart.LOOP for one, innermost in known):
            return None
        if phase == DATA:
            return Share(self._find(r"DataLoader\("), Kind.INPUT, _loading(below))
        return Share(None, Kind.MODEL if phase == FORWARD else Kind.DISPATCH, Doing.FRAMEWORK)

    def _path(self, lines: tuple[Location, ...]) -> tuple[tuple[Location, ...], int]:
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

    def _makes_the_loss(self, where: Location, training: set[int]) -> bool:
        """A small model's own call may be in no sample."""
        texts = " ".join(self._statement(where.file, line, where.function).text for line in training)
        return any(re.match(rf"{name}\s*\+?=", where.text) for name in re.findall(r"(\w+)\)?\.backward\(", texts))

    def _loops_around(self, path: tuple[Location, ...]) -> int:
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
