"""How long this rank stays in each collective, and how its DistributedDataParallel is set up.

Durations need no common clock, so the ranks can be compared across nodes: the one that stays least came last.
"""

import re
import sys
import weakref
from _thread import get_ident
from collections import deque
from dataclasses import dataclass
from typing import Any

from paceline.core.patching import uncompiled, wrap
from paceline.core.values import Location
from paceline.probe import frames, stacks
from paceline.probe.events import Event, Reading, clock
from paceline.probe.instruments.graph import walk
from paceline.probe.plugins import Instrument
from paceline.probe.stream import BACKWARD, COLLECTIVE, OTHER, WAIT_ROW

GRADIENTS, BUFFERS = "gradients", "buffers"  # what DistributedDataParallel exchanges by itself
_MOST_PENDING = 20_000
# The methods of a process group behind torch.distributed's functions, in any version of torch.
_GROUP_METHODS = re.compile(r"_?(all_?(reduce|gather|to_?all)|reduce|broadcast|gather|scatter|barrier)\w*")


@dataclass(frozen=True, kw_only=True)
class Collective(Event):
    """One that the rows of waits.bin refer to."""

    kind = "collective"
    number: int
    operation: str
    lines: tuple[Location, ...]  # the user's calls that lead to it
    call: str | None  # the library function that the last of them called
    between_steps: bool  # no gradient is waiting for its update
    phase: int | None = None  # in which it first ran; format version 2 has none


@dataclass(frozen=True, kw_only=True)
class Replicated(Reading):
    kind = "replicated"
    site: Location | None  # of the DistributedDataParallel
    exchanges: float  # of its gradients, in a step
    seeks_unused: bool
    has_unused: bool | None  # in the last backward pass that was looked at


class Collectives(Instrument):
    name = "collectives"
    _watching = _look = False
    _exchanges = _counted_at = _step = 0
    _has_unused: bool | None = None
    _since: tuple[float, Any] | None = None

    def install(self) -> None:
        self._replicas: list[tuple[Any, frames.Place | None]] = []
        self._numbers: dict[tuple[frames.Place | None, str], int] = {}
        self._sums: dict[int, list[float]] = {}
        self._on_device: deque[tuple[float, Any, Any, int]] = deque(maxlen=_MOST_PENDING)
        self._begin, self._end = self.guarded(self._enter), self.guarded(self._leave)
        note = self.guarded(self._note_replica)

        @wrap(self.torch.nn.parallel.DistributedDataParallel, "__init__")
        def _(original: Any) -> Any:
            def init(replica: Any, *args: Any, **kwargs: Any) -> None:
                original(replica, *args, **kwargs)
                note(replica)

            return init

    def after_fork(self) -> None:
        self._on_device, self._since = deque(maxlen=_MOST_PENDING), None

    def _note_replica(self, replica: Any) -> None:
        self._replicas = [*(one for one in self._replicas if one[0]()), (weakref.ref(replica), frames.caller())]

    def _watch(self) -> None:
        """Only in a job of several ranks: no other training should pay for these wrappers."""
        torch, self._watching = self.torch, True

        def timing(original: Any, operation: str | None = None) -> Any:
            @uncompiled
            def timed(*args: Any, **kwargs: Any) -> Any:
                if not self._begin():
                    return original(*args, **kwargs)
                try:
                    return original(*args, **kwargs)
                finally:
                    self._end(operation or sys._getframe(1).f_code.co_name)

            return timed

        def timing_unless_awaited(original: Any) -> Any:
            @uncompiled
            def timed(*args: Any, **kwargs: Any) -> Any:
                if self.probe.gpu is None or not self._begin():
                    return original(*args, **kwargs)
                handle = None
                try:
                    handle = original(*args, **kwargs)
                    return handle
                finally:
                    self._end(sys._getframe(1).f_code.co_name if handle is None else None)

            return timed

        # torch.distributed's functions stay themselves, for dynamo. A blocking one ends in a wait on its handle;
        # but since torch 2.8 NCCL queues it on the current stream, and returns none.
        torch.distributed.Work.wait = timing(torch.distributed.Work.wait)
        group = torch.distributed.ProcessGroup
        for name in filter(_GROUP_METHODS.fullmatch, list(vars(group))):
            setattr(group, name, timing_unless_awaited(getattr(group, name)))
        wrap(torch.nn.parallel.DistributedDataParallel, "_distributed_broadcast_coalesced")(
            lambda original: timing(original, BUFFERS)
        )
        prepare = self.guarded(self._before_backward)

        @wrap(torch.autograd, "_engine_run_backward")
        def _(original: Any) -> Any:
            def run_backward(*args: Any, **kwargs: Any) -> Any:
                handle = None if torch.compiler.is_compiling() else prepare(args, kwargs)
                try:
                    return original(*args, **kwargs)
                finally:
                    if handle is not None:
                        handle.remove()
                        self._end(GRADIENTS)  # if the exchange has raised

            return run_backward

        torch.autograd.graph._engine_run_backward = vars(torch.autograd)["_engine_run_backward"]

    def _before_backward(self, args: Any, kwargs: Any) -> Any:
        replicas = [one for known, _ in self._replicas if (one := known()) and one.require_forward_param_sync]
        root, tracker = getattr(args[0][0], "grad_fn", None) if args[0] else None, self.probe.tracker
        compiled = getattr(sys.modules.get("torch._dynamo.compiled_autograd"), "compiled_autograd_enabled", False)
        if not (replicas and root and kwargs.get("accumulate_grad")) or tracker.phase == BACKWARD or compiled:
            return None
        self._exchanges += 1
        if self._look:
            self._look, used = False, {id(node.variable) for node in walk([root]) if hasattr(node, "variable")}
            unused = any(one.requires_grad and id(one) not in used for one in replicas[0].parameters())
            self._has_unused = self._has_unused or unused
        later = self.torch.autograd.Variable._execution_engine.queue_callback

        # Callbacks run in order once the last node has. The wait for the other ranks is queued between these two.
        def computed() -> None:
            if self._begin():
                later(lambda: self._end(GRADIENTS))

        tracker.adding_hooks = True
        handle = root.register_prehook(lambda _: later(computed))
        tracker.adding_hooks = False
        return handle

    def _device_event(self) -> Any:
        """On a GPU the host only queues a collective. It is the device that waits."""
        if self.probe.gpu is None:
            return None
        event = self.torch.cuda.Event(enable_timing=True)
        event.record(self.torch.cuda.current_stream(self.probe.gpu))
        return event

    def _enter(self) -> bool:
        tracker = self.probe.tracker
        if self._since is not None or (get_ident() != tracker.thread and tracker.phase != BACKWARD):
            return False
        if self.probe.gpu is not None and self.torch.cuda.is_current_stream_capturing():
            return False
        self._since, tracker.held_by = (clock(), self._device_event()), COLLECTIVE
        return True

    def _leave(self, operation: str | None) -> None:
        """With no operation, what `_enter` began is dropped: the wait for it will be timed instead."""
        if self._since is None:
            return
        now, (began, event), tracker = clock(), self._since, self.probe.tracker
        self._since = tracker.held_by = None
        if operation is None:
            return
        key = None if operation == GRADIENTS else frames.caller(), operation
        if (number := self._numbers.get(key)) is None:
            number = self._numbers[key] = len(self._numbers)
            lines, call, _, _ = frames.describe(stacks.of_this_thread())
            between = tracker.phase == OTHER and not tracker.passes
            self.probe.stream.emit(
                Collective(
                    number=number,
                    operation=operation,
                    lines=frames.statements(lines),
                    call=call,
                    between_steps=between,
                    phase=tracker.phase,
                )
            )
        if tracker.steps != self._step:
            self._hand_over()
        if event is not None:
            self._on_device.append((began, event, self._device_event(), number))
        else:
            self._sums.setdefault(number, [began, 0.0])[1] += now - began

    def _hand_over(self) -> None:
        rows, self._step = self.probe.stream.wait_rows, self.probe.tracker.steps
        rows.extend(WAIT_ROW.pack(*total, number) for number, total in self._sums.items())
        self._sums.clear()
        while self._on_device and not self.torch.cuda.is_current_stream_capturing() and self._on_device[0][2].query():
            began, start, end, number = self._on_device.popleft()
            rows.append(WAIT_ROW.pack(began, max(0.0, start.elapsed_time(end) / 1000), number))

    def read(self) -> Replicated | None:
        if not self.probe.in_job:
            return None
        if not self._watching:
            self._watch()
        self._hand_over()
        steps, self._counted_at = self._step - self._counted_at, self._step
        exchanges, self._exchanges = self._exchanges, 0
        replica, site = next(((one, site) for known, site in self._replicas if (one := known())), (None, None))
        if replica is None:
            return None
        self._look = bool(replica.find_unused_parameters)
        if not (exchanges and steps):
            return None
        return Replicated(
            site=frames.with_source(site),
            exchanges=exchanges / steps,
            seeks_unused=self._look,
            has_unused=self._has_unused,
        )
