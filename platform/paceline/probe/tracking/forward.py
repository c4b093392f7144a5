"""Track what comes before the backward pass: fetches from a loader, module calls and evaluations."""

import math
import weakref
from _thread import get_ident
from collections import deque
from collections.abc import Callable
from typing import Any

import torch

from paceline.probe import unseen
from paceline.probe.stream import BACKWARD, DATA, ELEMENTS, EVALUATION, FORWARD, LONGEST_ACCUMULATION, OTHER
from paceline.probe.tracking.rows import RowWriter

NAN = math.nan
_MOST_MARKED_CALLS = 8  # in one forward pass; a recurrent cell is called hundreds of times
_ARGUMENTS_DEPTH = 4  # a batch's usual three levels, under the pair of positional and keyword arguments
_grad_enabled = torch.is_grad_enabled
_is_tracing = torch._C._is_tracing


class Feed:
    """One pass over a loader. Frameworks prefetch, so sizes queue until their batch is used."""

    def __init__(self, workers: int | None = None, batch_size: int | None = None, pinned: bool | None = None) -> None:
        self.workers = workers
        self.batch_size = batch_size
        self.pinned = pinned
        self.on_gpu: bool | None = None  # whether its batches are, once one has come
        self.sizes: deque[float] = deque(maxlen=LONGEST_ACCUMULATION)  # of the batches that have come
        self.ordered: deque[int] = deque(maxlen=LONGEST_ACCUMULATION)  # of those that are still to come


class ForwardTracker(RowWriter):
    """The tracker's second layer: it tells loading, the forward pass and evaluation apart."""

    def reset(self) -> None:
        super().reset()
        self._feed = Feed()  # the one that gave the last batch
        self.training_feed = self._feed

        self.model: Callable[[], Any] = lambda: None  # the last module that was called to train
        self.model_id = 0
        self._model_serial = 0
        self._model_was_training = False

        # Grad mode and `module.training` at a step's first call. Sampling mode knows a usual step by them.
        self.first_call_modes: tuple[bool, bool] | None = None
        self._first_call_step = -1

    def begin_epoch(self) -> bool:
        """Like `begin_fetch`, for the start of a pass over a loader, which is no usual step."""
        if self.in_sampling_mode and get_ident() == self.thread:
            self.wake()
        return self.begin_fetch()

    def begin_fetch(self) -> bool:
        """Return True if this fetch is timed, and so needs `end_fetch`."""
        if self.in_sampling_mode or self.phase in (DATA, BACKWARD, EVALUATION) or get_ident() != self.thread:
            return False
        self.enter(DATA)
        self.awaits_call = False
        self._evaluated_batch = None
        return True

    def end_fetch(self, feed: Feed | None = None, size: float = NAN) -> None:
        start = self.phase_start
        self.enter(OTHER)
        self.awaits_call = True
        self._loading_seconds += self.phase_start - start
        if feed is not None:
            self._feed = feed
            feed.sizes.append(size)

    def begin_call(self, module: Any, args: Any, kwargs: Any) -> bool:
        """Note a top-level module call. Return True if it is an evaluation, which needs `end_evaluation`."""
        if get_ident() != self.thread or _is_tracing():  # a tracer would record even a read of the weights
            return False
        if self.in_sampling_mode:
            self.wake()
        if self._first_call_step != self.steps:
            self.first_call_modes = (_grad_enabled(), module.training)
            self._first_call_step = self.steps
        self.awaits_call = False
        is_known = module is self.model()
        if not _grad_enabled() or (is_known and self._model_was_training and not module.training):
            self._begin_evaluation()
            return True
        self.enter(FORWARD)
        if self._evaluated_batch is not None:
            self._undo_evaluation(*self._evaluated_batch)
        if not is_known:
            self.model = weakref.ref(module)
            self.model_id = id(module)
            self._model_was_training = module.training
            self._model_serial = self._serial_of(module)
        self.row[ELEMENTS] = NAN
        self.add_input(args, kwargs)
        if self.device_clock is not None:
            self.device_clock.begin_model_call()
        return False

    def begin_later_call(self) -> None:
        """On a GPU, note a further top-level call in the same forward pass."""
        if get_ident() == self.thread and self.device_clock is not None:
            self.enter(FORWARD)
            self.device_clock.begin_model_call()

    def end_call(self) -> None:
        """On a GPU, mark the return of a top-level call. That tells its kernels from a later wait for them."""
        if get_ident() == self.thread and self.phase == FORWARD and not _is_tracing():
            self.enter(FORWARD)
            self._marked_calls += 1
            self.between_calls = self._marked_calls < _MOST_MARKED_CALLS

    def add_input(self, args: Any, kwargs: Any) -> None:
        """Add the elements of a call's input to the row. An episode is many calls.

        Its samples are not counted, since nothing says which dimension those are.
        """
        shape = unseen.first_shape(args[0] if args else None)
        if shape is None:
            shape = unseen.first_shape((args, kwargs), _ARGUMENTS_DEPTH)
            if shape is None:
                return
        elements = math.prod(shape)
        if type(elements) is int:  # it is symbolic while a tracer runs
            so_far = self.row[ELEMENTS]
            self.row[ELEMENTS] = elements + so_far if so_far == so_far else elements  # `isnan`, without the call

    def _begin_evaluation(self) -> None:
        """Enter the evaluation phase, and move to it the time that has only served the evaluation."""
        self.enter(EVALUATION)
        row = self.row
        sizes = self._feed.sizes
        data_seconds = other_seconds = 0.0
        if self.evaluated is not None:
            # Loading and metrics between two evaluation calls are evaluation too.
            data_seconds = row[DATA] - self.evaluated[0]
            other_seconds = row[OTHER] - self.evaluated[1]
        elif sizes:
            data_seconds = min(self._loading_seconds, row[DATA])
        if self.device_clock is not None:
            if self.evaluated is not None or sizes:
                self.device_clock.count_as_evaluation(loading_only=self.evaluated is None, new_batch=bool(sizes))
            self.device_clock.begin_model_call()
        if sizes:
            self._evaluated_batch = (data_seconds, row[EVALUATION] + other_seconds, sizes.popleft())
        row[DATA] -= data_seconds
        row[OTHER] -= other_seconds
        row[EVALUATION] += data_seconds + other_seconds

    def end_evaluation(self) -> None:
        self.enter(OTHER)
        self.evaluated = (self.row[DATA], self.row[OTHER])
        self.awaits_call = True

    def _undo_evaluation(self, data_seconds: float, earlier_evaluation_seconds: float, size: float) -> None:
        """Move the last evaluation back. Its batch is being trained on, so it was a teacher or a frozen backbone."""
        row = self.row
        row[DATA] += data_seconds
        row[FORWARD] += max(0.0, row[EVALUATION] - earlier_evaluation_seconds - data_seconds)
        row[EVALUATION] = earlier_evaluation_seconds
        if self.device_clock is not None:
            self.device_clock.undo_evaluation()
        self._feed.sizes.appendleft(size)
        self._evaluated_batch = None
