"""Track what ends a row: backward passes, optimizer updates and `paceline.step()`."""

import weakref
from _thread import get_ident
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from paceline.probe import unseen
from paceline.probe.events import clock
from paceline.probe.losses import LateLosses
from paceline.probe.stream import (
    BACKWARD,
    ELEMENTS,
    FORWARD,
    LOADER,
    LONGEST_ACCUMULATION,
    LOSS,
    MANUAL,
    OPTIMIZER,
    OTHER,
    PASS,
    SAMPLES,
    UPDATE,
    Stream,
)
from paceline.probe.tracking.forward import NAN, ForwardTracker

_LONGEST_CYCLE = 64  # of optimizers in one step; a script that makes a new one for each update never closes its cycle
_Tensor = torch.Tensor


class Tracker(ForwardTracker):
    """The whole state machine, as the hooks call it. This layer decides when a row and a step end."""

    def __init__(self, stream: Stream, on_step: Callable[[], None], on_source: Callable[[int, Any], None]) -> None:
        super().__init__(stream, on_step, on_source)
        self._note_loss = self.error_guard(self._read_loss, "loss")
        # Each live optimizer, and the step at which it was made.
        self.optimizers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self.loss_watcher: Callable[[Any], None] | None = None  # is given the next loss, once
        self.sees_module_calls = True

    def reset(self) -> None:
        super().reset()
        self.passes = 0  # backward passes since the last update
        self.unscaled_loss: Any = None  # what a GradScaler was last given
        self.late_losses = LateLosses(self.stream)
        self._fed_at_step = -1  # the last step that trained on a loader's batch

        self.optimizer: Callable[[], Any] = lambda: None  # the last one to update
        self.optimizer_serial = 0
        self._cycle: list[int] = []  # the serials of the optimizers that have updated in turn
        self._closing_serial = 0  # of the one that ends a step
        self._update_frame_id = 0  # during an update, of the frame that calls its hooks
        self._passes_before_update = 0
        self.has_nested_updates = False
        self.is_manual = False  # the script calls `paceline.step()`

    def halt(self) -> None:
        self.loss_watcher = None
        super().halt()

    def begin_backward(self) -> bool:
        """Return True if this pass is timed, and so needs `end_backward` or `abandon_backward`."""
        if self.phase == BACKWARD or self.in_sampling_mode:  # a pass within a pass is re-entrant checkpointing
            return False
        self.thread = get_ident()
        if self.awaits_call and self.sees_module_calls:
            # No module was called: plain tensor code, whose start cannot be seen.
            self.phase = FORWARD
        self.enter(BACKWARD)
        self.awaits_call = False
        return True

    def end_backward(self, loss: Any) -> None:
        if self.unscaled_loss is not None:
            loss = self.unscaled_loss
            self.unscaled_loss = None
        if issubclass(type(loss), _Tensor):
            self._note_loss(loss)
        feed = self._feed if self._feed.sizes else self.training_feed
        if feed.sizes:
            self.row[SAMPLES] = feed.sizes.popleft()
            self.row[LOADER] = 1
            self.training_feed = feed
            self._fed_at_step = self.steps
        elif 0 <= self._fed_at_step < self.steps == self.woken_at_step:
            self.row_is_partial = True  # its batch was fetched in sampling mode
        self.passes += 1
        if self._update_frame_id and self.passes - self._passes_before_update > 1 and not self.row[LOADER]:
            # A closure that is evaluated again, as under LBFGS, sees the same batch.
            self.row[SAMPLES] = self.row[ELEMENTS] = self.row[LOSS] = NAN
        self._end_row(PASS, self._model_serial, OPTIMIZER if self._update_frame_id else OTHER)
        if self.is_manual:
            return
        # With no optimizer at work, each pass is a step.
        if self.passes > LONGEST_ACCUMULATION or (self.optimizer() is None and not self.optimizers):
            self._end_step()

    def abandon_backward(self) -> None:
        """Leave a backward pass that has raised. The script may catch that and go on."""
        self.enter(OTHER)
        self.awaits_call = True

    def _read_loss(self, loss: Any) -> None:
        with unseen.without_overrides():
            if unseen.is_observed() or not unseen.is_plain(loss) or loss.numel() != 1:
                return
            if loss.is_cpu:
                value = loss.item()
                if type(value) in (float, int):
                    self.row[LOSS] = value
            else:
                self.late_losses.add(self.row_count, loss)
            if self.loss_watcher is not None:
                self._show_loss(loss, self.loss_watcher)

    def _show_loss(self, loss: Any, watcher: Callable[[Any], None]) -> None:
        self.loss_watcher = None
        started = clock()
        watcher(loss)
        self.phase_start += clock() - started  # the watcher's time belongs to no phase

    def note_optimizer(self, optimizer: Any) -> None:
        """Note that the script has made an optimizer."""
        self.wake()
        self.optimizers[optimizer] = self.steps
        self.passes = 0

    def begin_update(self, frame: FrameType) -> None:
        """`frame` is the one that calls the optimizer's hooks. It tells this update from those within it."""
        if self._update_frame_id:
            outer = frame.f_back
            while outer is not None:
                if id(outer) == self._update_frame_id and outer.f_code is frame.f_code:
                    self.has_nested_updates = True
                    return  # super().step(), or a wrapper's inner optimizer
                outer = outer.f_back
        self._update_frame_id = id(frame)
        self._passes_before_update = self.passes
        self.enter(OPTIMIZER)

    def end_update(self, optimizer: Any, frame: FrameType | None) -> None:
        """End the update that `begin_update` saw in this frame; with no frame, one that it has not seen."""
        if frame is not None and id(frame) != self._update_frame_id:
            began_in_sampling_mode = self.row_is_partial and not self._update_frame_id
            if not began_in_sampling_mode:
                return
        self._update_frame_id = self.passes = 0
        ends_step = optimizer is self.optimizer() or self._switch_optimizer(optimizer)
        # Several batches can go into one backward pass. The last may have been fetched ahead for the next step.
        sizes = self.training_feed.sizes
        if len(sizes) > 1 and ends_step:
            self.row[SAMPLES] = sum(sizes.popleft() for _ in range(len(sizes) - 1))
            self.row[LOADER] = 1
        self._end_row(UPDATE, self.optimizer_serial, OTHER)
        if ends_step and not self.is_manual:
            self._end_step()

    def _switch_optimizer(self, optimizer: Any) -> bool:
        """Follow a cycle of several optimizers. Return True if this update is the last of a step."""
        is_new = optimizer not in self.serials
        self.optimizer = weakref.ref(optimizer)
        serial = self.optimizer_serial = self._serial_of(optimizer)
        # The first optimizer, or one that was made since the last step, begins a new training.
        if is_new and (not self._cycle or self.optimizers.setdefault(optimizer, 0) == self.steps):
            self._cycle = [serial]
            return True
        if serial in self._cycle:
            self._closing_serial = self._cycle[-1]
            self._cycle = []
        self._cycle.append(serial)
        del self._cycle[:-_LONGEST_CYCLE]
        return serial == self._closing_serial

    def manual_step(self, samples: float | None, loss: Any) -> None:
        """End a step that the script marks. From the first such mark on, no others count."""
        self.thread = get_ident()
        if not self.is_manual:
            self.wake()
            self.is_manual = True
            self.steps = 0
        self.row[SAMPLES] = NAN if samples is None else float(samples)
        if isinstance(loss, _Tensor):
            self._note_loss(loss)
        elif loss is not None:
            self.row[LOSS] = float(loss)
        self._end_row(MANUAL, 0, OTHER)
        self._end_step()
