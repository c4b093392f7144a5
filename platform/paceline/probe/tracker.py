"""The state machine that turns calls into rows: one for each backward pass or optimizer update.

Its methods run several times in every step, so they do the least possible. Which rows make one
step can depend on what comes later, so `recording.steps` decides that.
"""

import math
import weakref
from _thread import get_ident
from collections import deque
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from paceline.probe import unseen
from paceline.probe.cuda import DeviceClock
from paceline.probe.error_guard import ErrorGuard
from paceline.probe.events import clock
from paceline.probe.losses import LateLosses
from paceline.probe.stream import (
    BACKWARD,
    DATA,
    ELEMENTS,
    EMPTY_ROW,
    END,
    EVALUATION,
    FORWARD,
    KIND,
    LOADER,
    LONGEST_ACCUMULATION,
    LOSS,
    MANUAL,
    NO_PHASE,
    OPTIMIZER,
    OTHER,
    PASS,
    SAMPLES,
    SOURCE,
    STAMPED,
    UPDATE,
    Stream,
)

NAN = math.nan
_MOST_MARKED_CALLS = 8  # in one forward pass; a recurrent cell is called hundreds of times
_Tensor, _grad_enabled, _is_tracing = torch.Tensor, torch.is_grad_enabled, torch._C._is_tracing


class Feed:
    """One pass over a loader. Frameworks prefetch, so sizes queue until their batch is used."""

    def __init__(self, workers: int | None = None, batch_size: int | None = None, pinned: bool | None = None) -> None:
        self.workers, self.batch_size, self.pinned = workers, batch_size, pinned
        self.on_gpu: bool | None = None  # whether its batches are, once one has come
        self.sizes: deque[float] = deque(maxlen=LONGEST_ACCUMULATION)
        self.ordered: deque[int] = deque(maxlen=LONGEST_ACCUMULATION)  # the rows asked for, for each batch to come


class Tracker:
    def __init__(self, stream: Stream, on_step: Callable[[], None], on_source: Callable[[int, Any], None]) -> None:
        self.stream = stream
        self.error_guard = ErrorGuard(stream, self.halt)
        self._note_loss = self.error_guard(self._read_loss, "loss")
        self.on_step = on_step
        self.on_source = on_source
        # Each live optimizer, and the step at which it was made.
        self.born: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        # Is given the next loss, once.
        self.loss_watcher: Callable[[Any], None] | None = None
        self.sees_calls = True  # of modules
        self.wake: Callable[..., None] = lambda phase=None: None
        self.reset()

    def reset(self) -> None:
        self._keep: Callable[[list[float]], None] = self.stream.rows.extend
        self.thread = get_ident()
        self.phase = OTHER
        self.mark = clock()
        self.row = EMPTY_ROW.copy()
        self.row_count = self.steps = 0
        # `on_step` is called at the first step boundary after this time.
        self.due = 0.0
        self.late = LateLosses(self.stream)
        self.device_clock: DeviceClock | None = None
        # On a GPU: a top-level call has returned, so the next module call of this forward pass is another.
        self.between_calls = False
        self._marked_calls = 0
        # The next module call is a top-level one.
        self.waiting = True
        self.manual = self.adding_hooks = False
        # See `resting.py`. `passing`: it rests, and this step has begun as the last one in detail did.
        self.resting = self.passing = self.nested = self.partial = False
        self.opening: tuple[bool, bool] | None = None
        self.opened_at = self.woken_at = self.fed_at = -1
        self.stamps: list[float] = []
        self.other_updates = 0  # in rests, by an optimizer that ends no step
        self.after_step: Callable[[], None] | None = None
        self.held_by: str | None = None  # what the step is waiting for, where no line of its own is to blame

        self.feed = self.training_feed = Feed()
        self.last_wait = 0.0
        self.held: tuple[float, float, float] | None = None
        self.evaluated: tuple[float, float] | None = None

        self.serial = 0
        self.serials: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self.model: Callable[[], Any] = lambda: None
        self.model_serial = self.model_id = 0
        self.model_trains = False
        self.optimizer: Callable[[], Any] = lambda: None
        self.optimizer_serial = 0
        self.cycle: list[int] = []
        self.closer = 0
        self.passes = self.passes_before_update = 0
        self.update_frame = 0
        self.unscaled: Any = None

    def halt(self) -> None:
        """Record nothing more. The hooks go on calling, so that they need not ask first."""
        self._keep, self.due = lambda row: None, math.inf
        self.device_clock = self.loss_watcher = self.after_step = None
        self.wake()

    def resume(self, phase: int | None) -> None:
        """After a rest that ends within a step; with a phase, if a part of that step has gone by unseen."""
        self.woken_at = self.steps
        if phase is not None:
            self.phase, self.partial = phase, True

    def enter(self, phase: int) -> None:
        now = clock()
        self.row[self.phase] += now - self.mark
        if self.device_clock is not None:
            self.device_clock.mark(self.phase, now)
            self.between_calls = False
        self.mark, self.phase = now, phase

    def skip_time(self) -> None:
        """Leave the time since the last change of phase out of every step."""
        self.mark = clock()
        if self.device_clock is not None:
            self.device_clock.mark(NO_PHASE, self.mark)

    def restart_clock(self) -> None:
        """Leave the time since the last row out of the next: it is not training."""
        self.row[:LOSS] = EMPTY_ROW[:LOSS]
        self.held = self.evaluated = None
        self.skip_time()

    def begin_epoch(self) -> bool:
        if self.resting and get_ident() == self.thread:
            self.wake()
        return self.begin_fetch()

    def begin_fetch(self) -> bool:
        if self.resting or self.phase in (DATA, BACKWARD, EVALUATION) or get_ident() != self.thread:
            return False
        self.enter(DATA)
        self.waiting = False
        self.held = None
        return True

    def end_fetch(self, feed: Feed | None = None, size: float = NAN) -> None:
        start = self.mark
        self.enter(OTHER)
        self.waiting = True
        self.last_wait += self.mark - start
        if feed is not None:
            self.feed = feed
            feed.sizes.append(size)

    def begin_call(self, module: Any, args: Any, kwargs: Any) -> bool:
        """Note a top-level module call. True if it is an evaluation, which needs `end_evaluation`."""
        if get_ident() != self.thread or _is_tracing():  # a tracer would record even a look at the weights
            return False
        if self.resting:
            self.wake()
        if self.opened_at != self.steps:
            self.opening, self.opened_at = (_grad_enabled(), module.training), self.steps
        self.waiting = False
        known = module is self.model()
        if not _grad_enabled() or (known and self.model_trains and not module.training):
            self._begin_evaluation()
            return True
        self.enter(FORWARD)
        if self.held is not None:
            self._undo_evaluation(*self.held)
        if not known:
            self.model, self.model_id = weakref.ref(module), id(module)
            self.model_trains = module.training
            self.model_serial = self._serial_of(module)
        self.row[ELEMENTS] = NAN
        self.add_input(args, kwargs)
        if self.device_clock is not None:
            self.device_clock.begin_model_call()
        return False

    def begin_later_call(self) -> None:
        """On a GPU, a further top-level call in the same forward pass."""
        if get_ident() == self.thread and self.device_clock is not None:
            self.enter(FORWARD)
            self.device_clock.begin_model_call()

    def end_call(self) -> None:
        """On a GPU, a top-level call has returned. A mark here tells its kernels from a later wait for them."""
        if get_ident() == self.thread and self.phase == FORWARD and not _is_tracing():
            self.enter(FORWARD)
            self._marked_calls += 1
            self.between_calls = self._marked_calls < _MOST_MARKED_CALLS

    def add_input(self, args: Any, kwargs: Any) -> None:
        """Its size, but not its samples: nothing says which dimension those are. An episode is many calls."""
        shape = unseen.first_shape(args[0] if args else None) or unseen.first_shape((args, kwargs), 4)
        if shape is not None and type(elements := math.prod(shape)) is int:  # symbolic while a tracer runs
            known = self.row[ELEMENTS]
            self.row[ELEMENTS] = elements + (known if known == known else 0)

    def _begin_evaluation(self) -> None:
        self.enter(EVALUATION)
        row = self.row
        if self.evaluated is not None:
            # Loading and metrics between two evaluation calls are evaluation too.
            data, other = row[DATA] - self.evaluated[0], row[OTHER] - self.evaluated[1]
        else:
            data, other = (min(self.last_wait, row[DATA]) if self.feed.sizes else 0.0), 0.0
        if self.device_clock is not None:
            if self.evaluated is not None or self.feed.sizes:
                self.device_clock.count_as_evaluation(
                    loading_only=self.evaluated is None, new_batch=bool(self.feed.sizes)
                )
            self.device_clock.begin_model_call()
        if self.feed.sizes:
            self.held = (data, row[EVALUATION] + other, self.feed.sizes.popleft())
        row[DATA] -= data
        row[OTHER] -= other
        row[EVALUATION] += data + other

    def end_evaluation(self) -> None:
        self.enter(OTHER)
        self.evaluated = (self.row[DATA], self.row[OTHER])
        self.waiting = True

    def _undo_evaluation(self, wait: float, before: float, size: float) -> None:
        # The batch goes on to be trained on, so the no-grad call was a teacher or a frozen backbone.
        row = self.row
        row[DATA] += wait
        row[FORWARD] += max(0.0, row[EVALUATION] - before - wait)
        row[EVALUATION] = before
        if self.device_clock is not None:
            self.device_clock.undo_evaluation()
        self.feed.sizes.appendleft(size)
        self.held = None

    def begin_backward(self) -> bool:
        if self.phase == BACKWARD or self.resting:
            return False  # the first is re-entrant checkpointing
        self.thread = get_ident()
        if self.waiting and self.sees_calls:
            # No module was called: plain tensor code, whose start cannot be seen.
            self.phase = FORWARD
        self.enter(BACKWARD)
        self.waiting = False
        return True

    def end_backward(self, loss: Any) -> None:
        if self.unscaled is not None:
            loss, self.unscaled = self.unscaled, None
        if issubclass(type(loss), _Tensor):
            self._note_loss(loss)
        feed = self.feed if self.feed.sizes else self.training_feed
        if feed.sizes:
            self.row[SAMPLES], self.row[LOADER], self.training_feed = feed.sizes.popleft(), 1, feed
            self.fed_at = self.steps
        elif 0 <= self.fed_at < self.steps == self.woken_at:
            self.partial = True  # its batch was fetched before the rest ended
        self.passes += 1
        if self.update_frame and self.passes - self.passes_before_update > 1 and not self.row[LOADER]:
            # A closure that is evaluated again, as under LBFGS, sees the same batch.
            self.row[SAMPLES] = self.row[ELEMENTS] = self.row[LOSS] = NAN
        self._row(PASS, self.model_serial, OPTIMIZER if self.update_frame else OTHER)
        if not self.manual and (self.passes > LONGEST_ACCUMULATION or (self.optimizer() is None and not self.born)):
            self._step()

    def _read_loss(self, loss: Any) -> None:
        with unseen.without_overrides():
            if unseen.is_observed() or not unseen.is_plain(loss) or loss.numel() != 1:
                return
            if not loss.is_cpu:
                self.late.add(self.row_count, loss)
            elif type(value := loss.item()) in (float, int):
                self.row[LOSS] = value
            if self.loss_watcher is not None:
                self._show_loss(loss, self.loss_watcher)

    def _show_loss(self, loss: Any, watcher: Callable[[Any], None]) -> None:
        self.loss_watcher, started = None, clock()
        watcher(loss)
        self.mark += clock() - started

    def abandon(self) -> None:
        """A backward pass raised; the script may catch that and go on."""
        self.enter(OTHER)
        self.waiting = True

    def note_optimizer(self, optimizer: Any) -> None:
        self.wake()
        self.born[optimizer] = self.steps
        self.passes = 0

    def begin_update(self, frame: FrameType) -> None:
        if self.update_frame:
            outer = frame.f_back
            while outer is not None:
                if id(outer) == self.update_frame and outer.f_code is frame.f_code:
                    self.nested = True
                    return  # super().step(), or a wrapper's inner optimizer
                outer = outer.f_back
        self.update_frame = id(frame)
        self.passes_before_update = self.passes
        self.enter(OPTIMIZER)

    def end_update(self, optimizer: Any, frame: FrameType | None) -> None:
        if frame is not None and id(frame) != self.update_frame and not (self.partial and not self.update_frame):
            return
        self.update_frame = self.passes = 0
        ends_step = optimizer is self.optimizer() or self._switch_optimizer(optimizer)
        # Several batches can go into one backward pass. One may have been fetched ahead for the next step.
        sizes = self.training_feed.sizes
        if len(sizes) > 1 and ends_step:
            self.row[SAMPLES], self.row[LOADER] = sum(sizes.popleft() for _ in range(len(sizes) - 1)), 1
        self._row(UPDATE, self.optimizer_serial, OTHER)
        if ends_step and not self.manual:
            self._step()

    def _switch_optimizer(self, optimizer: Any) -> bool:
        """Follow a cycle of several optimizers. True if this update is the last of a step."""
        first = optimizer not in self.serials
        self.optimizer = weakref.ref(optimizer)
        serial = self.optimizer_serial = self._serial_of(optimizer)
        if first and (not self.cycle or self.born.setdefault(optimizer, 0) == self.steps):
            self.cycle = [serial]
            return True
        if serial in self.cycle:
            self.closer, self.cycle = self.cycle[-1], []
        self.cycle.append(serial)
        del self.cycle[:-64]
        return serial == self.closer

    def manual_step(self, samples: float | None, loss: Any) -> None:
        self.thread = get_ident()
        if not self.manual:
            self.wake()
            self.manual = True
            self.steps = 0
        self.row[SAMPLES] = NAN if samples is None else float(samples)
        if isinstance(loss, _Tensor):
            self._note_loss(loss)
        elif loss is not None:
            self.row[LOSS] = float(loss)
        self._row(MANUAL, 0, OTHER)
        self._step()

    def _serial_of(self, source: Any) -> int:
        try:
            serial = self.serials.get(source)
        except TypeError:  # a dataclass module is not hashable
            return 0
        if serial is None:
            self.serial += 1
            serial = self.serials[source] = self.serial
            self.on_source(serial, source)
        return serial

    def _row(self, kind: int, source: int, phase: int) -> None:
        now, row = clock(), self.row
        row[self.phase] += now - self.mark
        row[SOURCE], row[KIND], row[END] = source, kind, now
        if self.partial:
            row[LOADER], self.partial = STAMPED, False
        self._keep(row)
        if self.device_clock is not None:
            self.device_clock.mark(self.phase, now, ends_row=True)
            self.between_calls, self._marked_calls = False, 0
        self.row_count += 1
        self.row = EMPTY_ROW.copy()
        self.mark, self.phase = now, phase
        self.held = self.evaluated = None
        self.last_wait = 0.0
        self.waiting = True

    def _step(self) -> None:
        self.steps += 1
        if self.mark >= self.due:
            self.on_step()
            self.skip_time()  # the probe's own chores belong to no step
        elif self.after_step is not None:  # never after the chores, which prepare a look at the next step
            self.after_step()
