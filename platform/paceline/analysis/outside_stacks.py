"""Describe the stacks that `attach` read from outside to the classifier.

No hook tells the phase there, so torch's own frames and the script's source have to.
"""

import itertools
import linecache
import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from paceline.analysis.classifier import (
    LoopLines,
    Operation,
    ScriptFacts,
    StackFacts,
    Statements,
    classify_stack,
    is_in_dataset,
)
from paceline.analysis.kinds import Kind, StackActivity
from paceline.core.values import Location
from paceline.probe import frames, frameworks, source
from paceline.probe.frameworks import FrameworkPart
from paceline.probe.stream import BACKWARD, DATA, FORWARD, OPTIMIZER
from paceline.storage.recording.snapshot import Frame, Frames

_LIBRARY = re.compile(r"[/\\](lib|lib64)[/\\]python3\.\d+t?[/\\]|[/\\]paceline[/\\](probe|bootstrap|core|settings)")
_COLLECTIVE_FILES = ("distributed_c10d.py", "_functional_collectives.py", "fsdp", "parallel/distributed.py")
_BLOCKING_FUNCTIONS = ("wait", "select", "poll", "_recv", "_wait_for_tstate_lock", "acquire")
_TRAINER_UPKEEP = (FrameworkPart.SAVING, FrameworkPart.LOGGING, FrameworkPart.PROGRESS)
# The caller can move on while a stack is read, and then seems to be in the call of an earlier line. So a phase counts
# for a line only if this share of the line's samples show it.
_TORN_SHARE = 0.1


@dataclass(frozen=True)
class OutsideRow:
    """One row of `attach`'s account. Rows are equal if they have the same statement, kind and activity."""

    where: Location | None
    kind: Kind
    doing: StackActivity | None = None
    caller: Location | None = field(default=None, compare=False)  # the statement in the training loop
    share: float = field(default=0.0, compare=False)
    visits: int = field(default=0, compare=False)  # the times that the samples came back to it


def phase_of(stack: Frames) -> int | None:
    return frames.phase_of((file, function) for file, _, function in reversed(stack))


def is_blocked(stack: Frames) -> bool:
    _, _, function = stack[-1]
    return function in _BLOCKING_FUNCTIONS and not _is_user_frame(stack[-1])


def worker_frames(stack: Frames) -> Frames | None:
    """The frames of a DataLoader's worker, or None if it is none. A forked one has its parent's beneath its own."""
    for depth, (_, _, function) in enumerate(stack):
        if function == "_worker_loop":
            return stack[depth:]
    return None


def _is_user_frame(frame: Frame) -> bool:
    file, _, _ = frame
    return frames.owner_of(file) == frames.USER and not _LIBRARY.search(file)


def _library_frames(stack: Frames) -> Frames:
    """The frames that the user's innermost statement has called."""
    innermost_first = itertools.takewhile(lambda frame: not _is_user_frame(frame), reversed(stack))
    return tuple(innermost_first)[::-1]


def _operation_of(library: Frames, phase: int | None) -> Operation | None:
    if not library:
        return None
    if phase == BACKWARD and any(function == "_engine_run_backward" for _, _, function in library):
        return Operation.BACKWARD
    files = [file for file, _, _ in library]
    if any(name in files[-1] for name in _COLLECTIVE_FILES):
        return Operation.COLLECTIVE
    in_optimizer = any("/torch/optim/" in file for file in files)
    in_scheduler = any("lr_scheduler" in file for file in files)
    if in_optimizer and not in_scheduler and phase_of(library) != FORWARD:
        return Operation.UPDATE
    return None


def _call_name(library: Frames) -> str | None:
    if not library:
        return None
    file, _, function = library[0]
    return f"{os.path.basename(file).removesuffix('.py')}.{function}"


def _trainer_work(stack: Frames, library: Frames) -> frameworks.Known | None:
    """The part of a trainer such as Lightning's that the stack is in."""
    loop = None
    for frame in stack:
        file, _, function = frame
        module = file.removesuffix(".py").replace(os.sep, ".")
        for known in frameworks.BY_NAME.get(function, ()):
            if not module.endswith(known.module):
                continue
            # An evaluation is one piece of work, even where it calls back into the user's code.
            if known.part == FrameworkPart.EVALUATION or (frame in library and known.part in _TRAINER_UPKEEP):
                return known
            if frame in library and known.part == FrameworkPart.LOOP:
                loop = known
    return loop


class OutsideStacks:
    """Classifies one thread's stacks, by where its samples show the training loop to call the model."""

    def __init__(self, samples: Sequence[Frames], root: str, on_gpu: bool) -> None:
        self._root = root
        self._files = sorted({frame[0] for stack in samples for frame in stack if _is_user_frame(frame)})
        self._training_lines = LoopLines()
        self._forward_lines = LoopLines()
        self._find_loop(samples)
        has_modules = bool(self._forward_lines or self._search_source(r"\bnn\.[A-Z]"))
        self._script = ScriptFacts(has_modules=has_modules, gpu_may_be_busy=on_gpu)

    def row_of(self, stack: Frames) -> OutsideRow:
        library = _library_frames(stack)
        purpose = classify_stack(self._describe(stack, library))
        doing = purpose.doing
        if doing == StackActivity.LOADING and any("_get_data" in function for _, _, function in library):
            doing = StackActivity.AWAITING_WORKERS
        elif purpose.kind == Kind.WAITING and not doing and is_blocked(stack) and stack[-1][0].endswith("threading.py"):
            doing = StackActivity.AWAITING_THREAD
        caller = purpose.path[0] if len(purpose.path) > 1 else None
        return OutsideRow(purpose.where, purpose.kind, doing, caller)

    def _describe(self, stack: Frames, library: Frames) -> StackFacts:
        statements, phase = self._statements(stack), phase_of(stack)
        if operation := _operation_of(library, phase):
            return StackFacts(operation=operation)
        if known := _trainer_work(stack, library):
            return StackFacts(path=self._controlling_argument(known, phase), framework=known.part, phase=phase)
        if not statements:
            return StackFacts(phase=phase)
        if re.search(r"\bbackward\(", statements[-1].text):
            return StackFacts(operation=Operation.BACKWARD)
        path, in_loop, after_update = self._training_lines.locate(statements)
        return StackFacts(
            path=path,
            within_model=in_loop is not None and not after_update and self._follows_model_call(in_loop),
            after_update=after_update,
            loop_depth=sum(map(self._loops_around, path[1:])),
            in_dataset=is_in_dataset(statements),
            call=_call_name(library),
            blocked=is_blocked(stack),
            phase=phase,
            script=self._script,
        )

    def _find_loop(self, samples: Sequence[Frames]) -> None:
        by_phase: Counter[tuple[Statements, int | None]] = Counter()
        under: Counter[Statements] = Counter()
        for stack, count in Counter(samples).items():
            statements = self._statements(stack)
            by_phase[statements, phase_of(stack)] += count
            for depth in range(len(statements)):
                under[statements[: depth + 1]] += count
        for (statements, phase), count in by_phase.items():
            if count < _TORN_SHARE * under[statements]:
                continue
            if phase == FORWARD:
                self._forward_lines.add(statements)
            elif phase in (BACKWARD, OPTIMIZER):
                self._training_lines.add(statements)

    def _controlling_argument(self, known: frameworks.Known, phase: int | None) -> Statements:
        """The statement that controls a trainer's work. `trainer.fit(...)` is never the answer."""
        if known.part != FrameworkPart.LOOP:
            statement = self._search_source(*known.arguments)
        elif phase == DATA:
            statement = self._search_source(r"DataLoader\(")
        else:
            statement = None
        return (statement,) if statement else ()

    def _follows_model_call(self, statement: Location) -> bool:
        """Whether a statement of the training loop is the model's call, or comes after it."""
        training_lines = self._training_lines.beside(statement)
        if statement.line >= min(training_lines | self._forward_lines.beside(statement)):
            return True
        # A small model's own call may be in no sample, but the statement that makes the loss is the model's.
        texts = " ".join(self._statement(statement.file, line, statement.function).text for line in training_lines)
        losses = re.findall(r"(\w+)\)?\.backward\(", texts)
        return any(re.match(rf"{loss}\s*\+?=", statement.text) for loss in losses)

    def _loops_around(self, statement: Location) -> int:
        """Count the loops around a statement within its function, by indentation."""
        loops, least_indent = 0, math.inf
        for line in reversed(linecache.getlines(self._root + statement.file)[: statement.line]):
            code = line.lstrip()
            indent = len(line) - len(code)
            if not code or indent >= least_indent:
                continue
            least_indent = indent
            if code.startswith(("for ", "while ")):
                loops += 1
            elif code.startswith(("def ", "async def ")):
                break
        return loops

    def _statement(self, file: str, line: int, function: str) -> Location:
        return replace(source.statement(self._root + file, line, function), file=file, name="")

    def _statements(self, stack: Frames) -> Statements:
        statements = (self._statement(*frame) for frame in stack if _is_user_frame(frame))
        return tuple(statement for statement, _ in itertools.groupby(statements))

    def _search_source(self, *patterns: str) -> Location | None:
        found = source.find([self._root + file for file in self._files], *patterns)
        if found is None:
            return None
        return replace(found, file=found.file.removeprefix(self._root), name="")
