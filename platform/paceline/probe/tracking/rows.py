"""Time the phases of the current row, write finished rows, and count steps."""

import math
import weakref
from _thread import get_ident
from collections.abc import Callable
from typing import Any

from paceline.probe.cuda import DeviceClock
from paceline.probe.error_guard import ErrorGuard
from paceline.probe.events import clock
from paceline.probe.stream import EMPTY_ROW, END, KIND, LOADER, LOSS, NO_PHASE, OTHER, SOURCE, TIMESTAMPED, Stream


class RowWriter:
    """The lowest layer of the tracker. It also holds the state that sampling mode shares with the hooks."""

    def __init__(self, stream: Stream, on_step: Callable[[], None], on_source: Callable[[int, Any], None]) -> None:
        """`on_step` is called at the first step boundary after `due`; `on_source` with each new model or optimizer."""
        self.stream = stream
        self.error_guard = ErrorGuard(stream, self.halt)
        self.on_step = on_step
        self.on_source = on_source
        # Leaves sampling mode, once that has been allowed.
        self.wake: Callable[..., None] = lambda phase=None: None
        self.reset()

    def reset(self) -> None:
        """Start afresh, as in a forked child."""
        self._keep_row: Callable[[list[float]], None] = self.stream.rows.extend
        self.thread = get_ident()  # the training's
        self.row = EMPTY_ROW.copy()
        self.phase = OTHER
        self.phase_start = clock()
        self.row_count = 0
        self.steps = 0
        self.due = 0.0
        self.after_step: Callable[[], None] | None = None  # is called at the boundaries at which `on_step` is not
        self.device_clock: DeviceClock | None = None

        self.serials: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()  # of models and optimizers
        self._last_serial = 0

        # What holds until the row ends.
        self.awaits_call = True  # the next module call is a top-level one
        self.between_calls = False  # on a GPU: a top-level call has returned, and the forward pass goes on
        self._marked_calls = 0
        self._loading_seconds = 0.0
        # If the last evaluation took a batch: its loading time, the evaluation time before it, and its size.
        self._evaluated_batch: tuple[float, float, float] | None = None
        # The row's time in DATA and in OTHER when the last evaluation call returned.
        self.evaluated: tuple[float, float] | None = None

        self.in_sampling_mode = False  # sampling mode is on
        self.skips_calls = False  # it is on, and this step has begun as the last detailed one did
        self.row_is_partial = False  # it ended within this row, so the row's phases are not known
        self.woken_at_step = -1
        self.timestamps: list[float] = []  # of the steps in sampling mode
        self.other_updates = 0  # in sampling mode, by an optimizer that ends no step

    def halt(self) -> None:
        """Record nothing more. The hooks go on calling, so that they need not ask first."""
        self._keep_row = lambda row: None
        self.due = math.inf
        self.device_clock = None
        self.after_step = None
        self.wake()

    def resume(self, phase: int | None) -> None:
        """Go on after sampling mode has ended within a step. Give a phase if a part of that step has gone unseen."""
        self.woken_at_step = self.steps
        if phase is not None:
            self.phase = phase
            self.row_is_partial = True

    def enter(self, phase: int) -> None:
        """Charge the time so far to the current phase, and begin another."""
        now = clock()
        self.row[self.phase] += now - self.phase_start
        if self.device_clock is not None:
            self.device_clock.mark(self.phase, now)
            self.between_calls = False
        self.phase_start = now
        self.phase = phase

    def skip_time(self) -> None:
        """Leave the time since the last change of phase out of every step."""
        self.phase_start = clock()
        if self.device_clock is not None:
            self.device_clock.mark(NO_PHASE, self.phase_start)

    def restart_clock(self) -> None:
        """Leave the time since the last row out of the next: it is not training."""
        self.row[:LOSS] = EMPTY_ROW[:LOSS]
        self._evaluated_batch = self.evaluated = None
        self.skip_time()

    def _serial_of(self, source: Any) -> int:
        """The number by which rows refer to a model or an optimizer."""
        try:
            serial = self.serials.get(source)
        except TypeError:  # a dataclass module is not hashable
            return 0
        if serial is None:
            self._last_serial += 1
            serial = self.serials[source] = self._last_serial
            self.on_source(serial, source)
        return serial

    def _end_row(self, kind: int, source: int, next_phase: int) -> None:
        now = clock()
        row = self.row
        row[self.phase] += now - self.phase_start  # `enter`, inlined
        row[SOURCE] = source
        row[KIND] = kind
        row[END] = now
        if self.row_is_partial:
            row[LOADER] = TIMESTAMPED
            self.row_is_partial = False
        self._keep_row(row)
        if self.device_clock is not None:
            self.device_clock.mark(self.phase, now, ends_row=True)
            self.between_calls = False
            self._marked_calls = 0
        self.row_count += 1
        self.row = EMPTY_ROW.copy()
        self.phase_start = now
        self.phase = next_phase
        self._evaluated_batch = self.evaluated = None
        self._loading_seconds = 0.0
        self.awaits_call = True

    def _end_step(self) -> None:
        self.steps += 1
        if self.phase_start >= self.due:
            self.on_step()
            self.skip_time()  # the probe's own work belongs to no step
        elif self.after_step is not None:  # never after `on_step`, which may want the next step in detail
            self.after_step()
