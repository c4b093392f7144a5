"""Which statement a stack's time belongs to. `loss.backward()` and `trainer.fit(...)` are never the answer."""

import re
from collections import Counter
from dataclasses import replace
from functools import cached_property

import numpy as np

from paceline.analysis.shape import Mask
from paceline.core.values import Location
from paceline.probe.events import Inspected, Work
from paceline.probe.frameworks import WHOLE, FrameworkPart
from paceline.probe.instruments.graph import GraphSize
from paceline.probe.instruments.loaders import TrainingLoader
from paceline.probe.instruments.weights import Trained
from paceline.probe.stream import BACKWARD, DATA, FORWARD, OPTIMIZER, OTHER
from paceline.storage.recording.profile import Stack
from paceline.storage.recording.recording import Recording

_BACKWARD_CALL = re.compile(r"backward$|\.grad$|^torch\.(autograd|_tensor|overrides|_functorch)")
_ENTRIES = ("torch._tensor.Tensor.backward", "torch._tensor.backward", "torch.autograd.backward")
_UPDATE_CALL = re.compile(r"^torch\.(optim(?!\.lr_scheduler)|amp|cuda\.amp)|\.step$|step\.<locals>")
_TRAINER = ("lightning", "pytorch_lightning", "transformers.trainer", "accelerate", "tqdm", "torchmetrics")


def is_update(stack: Stack) -> bool:
    """Whether it is inside the optimizer's own code."""
    if stack.via is not None:
        in_optimizer = stack.via.part == FrameworkPart.LOOP and (stack.leaf or "").startswith(
            ("torch.optim", "torch.nn.utils")
        )
        return in_optimizer or stack.via.part == FrameworkPart.CLEARING
    if stack.phase == OTHER and stack.lines:  # on its way in, or out
        return bool(re.match(r"[\w.]*opt\w*\.step\(\)", stack.lines[-1].text))
    return stack.phase == OPTIMIZER and bool(_UPDATE_CALL.search(stack.call or ""))


def is_backward(stack: Stack) -> bool:
    """Whether it is inside autograd's engine, and not in a hook or a function of the user's."""
    if stack.phase != BACKWARD and stack.call in _ENTRIES:  # on its way in, or out
        return True
    if stack.phase != BACKWARD or (stack.via is not None and stack.via.part != FrameworkPart.LOOP):
        return False
    return stack.via is not None or bool(_BACKWARD_CALL.search(stack.call or ""))


def inspected_near(recording: Recording, among: Mask, events: list[Inspected]) -> list[Inspected]:
    """Those that lie among these steps, or else the nearest."""
    steps = np.flatnonzero(among)
    if not events or not len(steps):
        return []
    at = np.searchsorted(recording.steps["end"].to_numpy(), [event.start for event in events])
    after = np.searchsorted(steps, at).clip(max=len(steps) - 1)
    distance = np.minimum(np.abs(steps[after] - at), np.abs(steps[(after - 1).clip(min=0)] - at))
    return [event for event, apart in zip(events, distance, strict=True) if apart <= max(2, distance.min())]


class Owners:
    """For the steps `among`: what the inspected steps nearest to them showed."""

    def __init__(self, recording: Recording, among: Mask) -> None:
        self._recording, self._among = recording, among
        self.trained = (recording.events(Trained) or [Trained()])[-1]
        loops = [one for one in recording.profile[1] if one.lines and one.via and one.via.part == FrameworkPart.LOOP]
        self._trainers = {one.lines[-1]: one.via.control for one in loops if one.via}

    def named(self, where: Location | None) -> Location | None:
        """In place of the call that starts a trainer, the statement that made it."""
        return self._trainers.get(where) or where if where else None

    @cached_property
    def _model(self) -> Location | None:
        return self.named(self.trained.model_site or next(iter(self._trainers), None))

    @cached_property
    def work(self) -> list[Work]:
        """Of the mean inspected step. Empty under `run`, and for a compiled model."""
        near = inspected_near(
            self._recording, self._among, [one for one in self._recording.events(Inspected) if one.work]
        )
        carrier = next((one.site for one in self._recording.events(GraphSize) if one.site), None)
        parts: dict[tuple[object, ...], list[Work]] = {}
        for work in (work for one in near for work in one.work):
            where = self._model if work.where in self._trainers else work.where or carrier
            parts.setdefault((where, *work[1:4]), []).append(work._replace(where=where))

        def mean(seen: list[Work]) -> Work:
            calls, seconds, _, nodes, backward = np.sum([one[4:9] for one in seen], axis=0) / len(near)
            if len(seen) > len(near) / 2:  # an inspected step can meet a hiccup too
                seconds, backward = np.median([(one.seconds, one.backward_seconds) for one in seen], axis=0)
            return seen[-1]._replace(calls=calls, seconds=seconds, nodes=nodes, backward_seconds=backward)

        return [mean(seen) for seen in parts.values()]

    @cached_property
    def _backward_shares(self) -> dict[Location | None, float]:
        seconds: Counter[Location | None] = Counter()
        for work in self.work:
            seconds[work.where] += work.backward_seconds  # type: ignore[assignment]
        return {where: part / seconds.total() for where, part in seconds.items() if part}

    def of(self, stack: Stack) -> list[tuple[Stack, float]]:
        """The stack as its owners would have it, each with a share. With no lines if no statement is known."""

        def at(where: Location | None, phase: int = stack.phase) -> Stack:
            return replace(stack, lines=(where,) if where else (), call=None, leaf=None, phase=phase, via=None)

        if is_backward(stack):
            return [(at(where, BACKWARD), share) for where, share in self._backward_shares.items()] or [
                (at(None, BACKWARD), 1.0)
            ]
        if is_update(stack):
            return [(at(self.named(self.trained.site or next(reversed(stack.lines), None)), OPTIMIZER), 1.0)]
        if stack.on_device and stack.lines and stack.lines[-1] in self._trainers:
            return [(at(self._model), 1.0)]
        if (via := stack.via) is None:
            return [(stack, 1.0)]
        if via.part != FrameworkPart.LOOP:
            call, lines = (
                f"{via.module.partition('.')[0]}.{via.function.lstrip('_')}",
                (via.control,) if via.control else stack.lines,
            )
            return [
                (
                    replace(
                        stack, lines=lines, call=call, leaf=None, phase=stack.phase if via.part in WHOLE else OTHER
                    ),
                    1.0,
                )
            ]
        if stack.phase == DATA:
            loaders = self._recording.events(TrainingLoader)
            return [
                (
                    replace(
                        at(self.named(loaders[-1].site if loaders else None) or via.control), call="torch.DataLoader"
                    ),
                    1.0,
                )
            ]
        if stack.phase == FORWARD and not (stack.leaf or "").startswith(_TRAINER):
            return [(at(self._model), 1.0)]
        return [(replace(at(via.control, OTHER), call=stack.call, via=via), 1.0)]
