"""What a statement's time is for, from its phase, its place in the loop and what it calls.

That is a first reading. Where an experiment shows whether the update needs a statement, the experiment counts.
"""

from collections import defaultdict
from dataclasses import dataclass

from paceline.analysis.names import CHORE, EVALUATES, FEEDS, IN_DATASET, IN_MODEL, UPDATES, WAITS, names_in
from paceline.analysis.names import Kind as Kind
from paceline.analysis.owners import Owners, is_backward, is_update
from paceline.core.values import Location
from paceline.probe.frameworks import FrameworkPart
from paceline.probe.stream import BACKWARD, COLLECTIVE, DATA, EVALUATION, FORWARD, OPTIMIZER, UNPLACED
from paceline.storage.recording.profile import Place, Stack
from paceline.storage.recording.recording import Recording

CONVERSIONS = ("tensor", "as_tensor", "item", "tolist", "numpy", "__array__", "__float__", "__int__", "__bool__")


@dataclass(frozen=True)
class Purpose:
    kind: Kind
    path: tuple[Location, ...]  # from the statement in the training loop to the one that takes the time
    evaluates: bool = False
    loading: bool = False  # inside a DataLoader or a dataset
    plain: bool = False  # its names, or a framework, say what it is for
    infers: bool = False  # a network runs without gradients, and the update needs its answer


class Purposes:
    def __init__(self, recording: Recording, owners: Owners) -> None:
        self._recording = recording
        self._has_optimizer = bool(recording.steps["updates"].any())
        # By function, the statements from which the backward pass and the update are reached.
        self.training: dict[tuple[str, str], set[int]] = defaultdict(set)
        chains = [
            one.lines for one in recording.profile[1] if is_backward(one) or (is_update(one) and one.phase == OPTIMIZER)
        ]
        for where in (where for chain in (owners.trained.chain, *chains) for where in chain):
            self.training[where.file, where.function].add(where.line)
        self._evaluations: set[Location] = set()
        self._inspected = bool(owners.work)
        self._in_graph = {one.where for one in owners.work if one.nodes}
        self._arithmetic = {one.where for one in owners.work if one.operation not in CONVERSIONS}
        purposes = [self.of(one) for one in recording.profile[1] if one.phase == EVALUATION and not one.via]
        self._evaluations = {one.path[0] for one in purposes if one.evaluates and one.path}

    def training_lines(self, file: str) -> tuple[int, ...]:
        return tuple(sorted(line for key, lines in self.training.items() if key[0] == file for line in lines))

    def _path(self, lines: tuple[Location, ...]) -> tuple[tuple[Location, ...], bool]:
        """The calls from the training loop on, and whether they come after the update in it."""
        for at, where in reversed(list(enumerate(lines))):
            if known := self.training.get((where.file, where.function)):
                return lines[min(at + (where.line in known), len(lines) - 1) :], where.line > max(known)
        return lines, False

    def of(self, stack: Stack) -> Purpose:
        """For a stack as its owner has it."""
        if stack.call == COLLECTIVE:
            return Purpose(Kind.WAITING, ())
        path, after = self._path(stack.lines)
        if stack.via is not None:
            kind = {FrameworkPart.LOOP: Kind.DISPATCH, FrameworkPart.RECOMPUTING: Kind.MODEL}.get(
                stack.via.part, Kind.UPKEEP
            )
            return Purpose(kind, path, stack.via.part == FrameworkPart.EVALUATION, plain=True)
        names, where = names_in(path, stack.call), path[-1] if path else None
        in_dataset = any(one.function in IN_DATASET for one in stack.lines)
        fed = stack.phase == DATA or stack.place == Place.WORKER or in_dataset
        evaluates = stack.phase == EVALUATION or (
            bool(EVALUATES.search(names)) and not self._in_graph.intersection(path[:1])
        )
        if stack.phase == EVALUATION and not (after or EVALUATES.search(names) or CHORE.search(names)):
            # With no gradient, and before the update: a teacher or a target network in every step, or a rollout.
            return Purpose(Kind.INPUT if self._recording.evaluates_occasionally else Kind.MODEL, path, infers=True)
        # Its loading and its metrics belong to an evaluation too.
        beside = bool(path) and (
            path[0] in self._evaluations or (after and stack.phase == DATA and bool(self._evaluations))
        )
        if beside or (evaluates and (stack.phase != FORWARD or after)):
            return Purpose(Kind.UPKEEP, path[:1], evaluates=True, plain=True)
        if fed:
            return Purpose(Kind.INPUT, path, loading=True)
        if where is None:
            unseen = stack.call == UNPLACED or stack.phase not in (FORWARD, BACKWARD, OPTIMIZER)
            return Purpose(Kind.DISPATCH if unseen else Kind.MODEL, path)
        if WAITS.search(names_in(path[-1:], stack.call)):
            return Purpose(Kind.WAITING, path, plain=bool(CHORE.search(names)))
        if where in self._in_graph or (UPDATES.search(f"{where.text} {stack.call}") and not CHORE.search(names)):
            return Purpose(Kind.MODEL, path)
        if CHORE.search(names) and not (stack.phase == OPTIMIZER and len(stack.lines) == 1 and not stack.call):
            return Purpose(Kind.UPKEEP, path, plain=True)
        return Purpose(self._by_place(stack, path, after, names), path)

    def _by_place(self, stack: Stack, path: tuple[Location, ...], after: bool, names: str) -> Kind:
        where, by_torch = path[-1], (stack.call or "torch").startswith(("torch", "transformers.models"))
        in_model = stack.phase in (FORWARD, BACKWARD, OPTIMIZER) or any(one.function in IN_MODEL for one in path)
        if in_model or not (self._recording.has_module or after):
            if by_torch and (not self._inspected or where in self._arithmetic or stack.phase != FORWARD):
                return Kind.MODEL
            return Kind.INPUT if FEEDS.search(names) or not by_torch else Kind.DISPATCH
        if after and not self._has_optimizer and by_torch:
            return Kind.MODEL  # the update is written by hand
        return Kind.UPKEEP if after and not FEEDS.search(names) else Kind.INPUT
