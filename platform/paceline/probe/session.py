"""The probe of one process: its life from torch's import to the exit, and its chores between steps."""

import atexit
import contextlib
import ctypes
import functools
import math
import multiprocessing.util
import os
import sys
import threading
import weakref
from _thread import get_ident
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import torch

from paceline.core.change import NO_CHANGE
from paceline.probe import facts, fault_injection, frames, hooks, unseen
from paceline.probe.ab_switching import ToggleTests
from paceline.probe.epochs import EpochSearch
from paceline.probe.events import Ended, Limit, Round, Source, Stopped, clock
from paceline.probe.gpu import GpuFollower
from paceline.probe.inspector import Inspector
from paceline.probe.instruments.loaders import Loaders
from paceline.probe.metrics import Metrics
from paceline.probe.plugins import Instrument, Override
from paceline.probe.profiling import Profiling
from paceline.probe.rank_sync import RankSync
from paceline.probe.sampler import Sampler, Target
from paceline.probe.sampling_mode import SamplingMode
from paceline.probe.spec import Spec
from paceline.probe.start import STOPPED_FILE, Enough
from paceline.probe.stream import DATA, Stream
from paceline.probe.tracker import Tracker

_CHORE_SECONDS, _INSPECTED_CHORE_SECONDS = 0.5, 0.1
# Later they come after a tenth of the time so far, up to this.
_SETTLED_CHORE_SECONDS = 20.0
T = TypeVar("T", bound=Instrument)


class Probe:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.stream = Stream(spec.folder)
        self.tracker = Tracker(self.stream, self._between_steps, self._on_source)
        self.error_guard = self.tracker.error_guard
        self.manual_step = self.error_guard(self.tracker.manual_step)
        self.autocast: Any = None
        self.autocast_site: frames.Place | None = None
        # The user's line that made each.
        self.optimizer_sites: weakref.WeakKeyDictionary[Any, frames.Place | None] = weakref.WeakKeyDictionary()
        self.loader_sites: weakref.WeakKeyDictionary[Any, frames.Place | None] = weakref.WeakKeyDictionary()
        self.inspector = Inspector(self.stream, self.tracker, self.error_guard, enabled=spec.inspect)
        self._instruments: dict[str, Instrument] = {}
        self._settings: list[Override] = []
        self.at_first_step: list[Callable[[], None]] = []
        self.every_step = fault_injection.after_each_step(spec.conditions, self.tracker)
        self.training = False  # a step has ended
        self.compiles = False
        self._reset()

    def _reset(self) -> None:
        self._gpu = GpuFollower(self.stream, self.tracker)
        self.sampler: Sampler | None = None
        self.step_limit = self.spec.steps or math.inf
        self._deadline = math.inf
        self._fetching: int | None = None
        self._next_chores = 0.0
        self.busy = False  # with the probe's own chores, which no gauge may count
        self._gauges = Metrics(self.stream, self._instruments, inspected=self.spec.inspect)
        self._toggling: ToggleTests | None = None
        self._agreement: RankSync | None = None
        self._epoch_search: EpochSearch | None = None
        self.in_job = False  # of several ranks
        self._profiling: Profiling | None = None
        self._began = clock()
        self._introduced = False
        self._stops = 0
        self._effect = NO_CHANGE
        self._last_weights: Callable[[], Any] = lambda: None

    def install(self, instruments: Mapping[str, type[Instrument]], settings: Mapping[str, type[Override]]) -> None:
        if self.spec.source:
            frames.claim(self.spec.source)
        self._settings = [setting(self) for setting in settings.values() if not self.spec.bare]
        chosen = [(one, self.spec.change[one.name]) for one in self._settings if one.name in self.spec.change]
        chosen = [(one, value) for one, value in chosen if one.acts_on(value)]
        for setting, value in chosen:
            setting.guarded(setting.apply_under_hooks)(value)
        self._switches = hooks.install(self, bare=self.spec.bare)
        for name, instrument in instruments.items():
            if not self.spec.bare or instrument.read_at_limit is not Instrument.read_at_limit:
                one = self._instruments[name] = instrument(self)
                one.guarded(one.install)()
        for setting, value in chosen:
            setting.guarded(setting.apply)(value)
        atexit.register(self.close)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.error_guard(self._after_fork))

    @property
    def gpu(self) -> Any:
        """The CUDA device that it trains on, or None."""
        return self._gpu.device

    def instrument(self, kind: type[T]) -> T:
        return cast(T, self._instruments[kind.name])

    def weights(self) -> list[Any]:
        """Those that are being trained."""
        source = self.tracker.optimizer() or self.tracker.model()
        return [] if source is None else facts.parameters_of(source)

    def training_seconds(self) -> float:
        return clock() - self._began

    def close(self) -> None:
        self.tracker.after_step = None
        self.error_guard(self.tracker.wake)()
        if self.tracker.row_count or self.stream.in_worker:
            self.error_guard(self._last_chores)()
        if self.sampler is not None:
            self.sampler.stop()
            self.sampler = None

    def flush(self) -> None:
        if self.sampler is not None:
            self.sampler.flush()

    def begin_round(self, number: int) -> None:
        """Mark the start of one retraining."""
        self.inspector.end()
        self.stream.emit(Round(number=number))
        self.tracker.restart_clock()
        self.step_limit = self.tracker.steps + (self.spec.steps or math.inf)
        self._stops = 0

    def serve_batch(self, fetching: bool) -> None:
        """In a loader worker: sample only while a batch is being made."""
        self._fetching = get_ident() if fetching else None
        if self.sampler is None:
            self.stream.in_worker = self.training = True
            self.tracker.thread, self.stream.rank = 0, facts.rank()
            self._start_sampler(lambda: (self._fetching, DATA, None) if self._fetching else None)
        if not fetching and clock() >= self._next_chores:
            self._gauges.read(0)
            self._next_chores = clock() + _INSPECTED_CHORE_SECONDS

    def _start_sampler(self, target: Target) -> None:
        self.sampler = Sampler(self.stream, self.spec, target)
        self.sampler.start(self.error_guard)
        # A forked multiprocessing child ends without running atexit.
        multiprocessing.util.Finalize(None, self.close, exitpriority=0)

    def _after_fork(self) -> None:
        # A forked child aborts if it frees a CUDA event or pinned memory. So all that the probe holds is made immortal.
        owners = [self, self.tracker, *self._instruments.values(), *self._settings]
        ctypes.pythonapi.Py_IncRef(ctypes.py_object([vars(owner).copy() for owner in owners]))
        self.tracker.device_clock = None
        self.tracker.wake()
        self.inspector.end()
        self.stream.reset()
        self.tracker.reset()
        self._reset()
        for instrument in self._instruments.values():
            instrument.guarded(instrument.after_fork)()

    def _on_source(self, serial: int, source: Any) -> None:
        if torch.cuda.is_initialized():  # a new training may be on another device
            self._gpu.due = self.tracker.due = 0.0
        with unseen.without_overrides():
            self.error_guard(self._describe_source, "model sizes")(serial, source)

    def _describe_source(self, serial: int, source: Any) -> None:
        weights = facts.parameters_of(source)
        same = None
        if not isinstance(source, torch.nn.Module) and weights:
            same = weights[0] is self._last_weights()
            self._last_weights = weakref.ref(weights[0])
        size = sum(weight.numel() for weight in weights)
        self.stream.emit(Source(serial=serial, type=type(source).__name__, parameters=size, same_weights=same))

    def _introduce(self) -> None:
        self._introduced = self.training = True
        self._began = clock()
        if process := self.error_guard(facts.of_process, "versions")(self.spec):
            self.stream.emit(process)
        if self.spec.seconds is not None:
            self._deadline = clock() + self.spec.seconds
        self.in_job = (facts.ranks() or 1) > 1
        if self.in_job and (self.spec.seconds is not None or self.spec.inspect):
            self._agreement = RankSync()
        if self.spec.toggles is not None and not self.in_job:  # each rank would toggle by its own clock
            idle = [one for one in self._settings if one.is_reversible() and self.spec.change.get(one.name) is not True]
            self._toggling = ToggleTests(self.stream, idle, self.spec.toggles)
        if self.spec.epoch_seconds is not None:
            self._epoch_search = EpochSearch(self.stream, self.tracker, self.instrument(Loaders))
        self._profiling = Profiling(self.stream, self.spec.trace) if self.spec.trace else None
        unsampled = self.spec.bare or self._profiling is not None
        self._start_sampler(lambda: None if self.busy or unsampled else self._target())
        self.stream.flush()  # tells the runner that training has begun

    def _target(self) -> tuple[int, int | None, str | None]:
        tracker = self.tracker
        return tracker.thread, None if tracker.resting else tracker.phase, tracker.held_by

    def _allow_rests(self) -> None:
        assert self.sampler is not None
        rests = self.sampler.rests = SamplingMode(self.tracker, self._look_closer)
        rests.switch(self._switches(rests.stamp))
        self.tracker.wake = rests.wake
        self.tracker.after_step = self.error_guard(lambda: rests.consider() if self._may_rest() else None)

    def _look_closer(self) -> None:
        """The pace has changed. The gauges tell why, and may not be due for minutes."""
        if self.sampler is not None:
            self.sampler.hurry()
        self._gauges.hurry()
        self._next_chores = self.tracker.due = clock()

    def _may_rest(self) -> bool:
        """Compiled code would notice each change of a hook. The others have steps that no one update marks."""
        tracker = self.tracker
        unmarked = tracker.manual or tracker.nested or tracker.passes or tracker.optimizer() is None
        return tracker.after_step is not None and not (self.compiles or unmarked)

    def _between_steps(self) -> None:
        self.inspector.end()
        self.busy = True
        if not self._introduced:
            for action in self.at_first_step:
                action()
            self._introduce()
            if not (self.spec.trial or self.in_job):
                self._allow_rests()
        if self._epoch_search is not None:
            self.error_guard(self._epoch_search.on_step, "epochs")()
        now = clock()
        chores, late, inspect = (
            now >= self._next_chores,
            now >= self._deadline and not self._awaits_epoch_end(),
            self.inspector.is_due(self.tracker.steps),
        )
        if self._agreement is not None:
            turn = self._agreement.turn_at(self.tracker.steps, stop=late, inspect=inspect)
            chores = turn is not None and (chores or self.spec.inspect)
            late, inspect = (bool(turn.stop), bool(turn.inspect)) if turn else (False, False)
        if chores or now >= self._gpu.due:
            with unseen.without_overrides():
                self._gpu.follow(self.weights() if torch.cuda.is_initialized() else [])
        if chores and not unseen.is_observed() and not (self._profiling and self._profiling.active):
            with unseen.without_overrides():
                self._chores()
            self._next_chores = clock() + (_INSPECTED_CHORE_SECONDS if self.spec.inspect else self._chore_seconds())
        self.busy = False
        if self._profiling is not None:
            self.tracker.device_clock = None  # its events would be in the trace
            self.error_guard(self._profiling.on_step, "trace")(self.tracker.steps, self.gpu, self.compiles)
        for action in self.every_step:
            action()
        each = self.step_limit < math.inf or self.spec.check_step or self.spec.inspect or self.every_step
        each = each or self._agreement is not None or self._epoch_search is not None
        self.tracker.due = 0.0 if each else min(self._next_chores, self._gpu.due, self._deadline)
        if self.tracker.steps >= self.step_limit or self.tracker.steps == self.spec.check_step:
            for one in self._instruments.values() if self.spec.trial else ():
                if reading := one.guarded(one.read_at_limit)():
                    self.stream.emit(reading)
        if self.tracker.steps >= self.step_limit:
            self.stop(Limit.STEPS)
        if self._toggling is not None and self._toggling.on_step(self.tracker.steps, self._deadline):
            self.stop(Limit.TIME if clock() >= self._deadline - self._toggling.seconds else Limit.SEEN)
        if self._toggling is None or not self._toggling.active:
            if late:
                self.stop(Limit.TIME)
            if inspect and not self.compiles:  # its tracing would itself cause compilations
                self.inspector.begin(self.tracker.steps)

    def _awaits_epoch_end(self) -> bool:
        if self._epoch_search is None or self._epoch_search.is_done:
            return False
        return self.training_seconds() < (self.spec.epoch_seconds or 0)

    def _chore_seconds(self) -> float:
        # On a GPU, losses pile up until they are collected.
        piles_up = self.gpu is not None and not (self._may_rest() and self.tracker.due)
        return min(max(self.training_seconds() / 10, _CHORE_SECONDS), 1 if piles_up else _SETTLED_CHORE_SECONDS)

    def stop(self, reason: Limit) -> None:
        self._stops += 1
        self.stream.emit(Stopped(reason=reason))
        if self.in_job and multiprocessing.parent_process() is not None:
            with contextlib.suppress(OSError):
                open(os.path.join(self.spec.folder, STOPPED_FILE), "w").close()
        if self._stops > 3 or get_ident() != threading.main_thread().ident:
            # The script swallows the request, or trains where SystemExit would end just one thread.
            self.close()
            sys.stdout.flush()
            os._exit(0)
        raise Enough(reason)

    def _chores(self) -> None:
        self.error_guard(self.tracker.late.collect, "loss")()
        if self._toggling is not None and self._toggling.active:
            return  # a reading taken with a setting on would not be the script's
        self._gauges.read(self.tracker.steps)
        seen = {one.name: value for one in self._settings if (value := one.guarded(one.in_effect)()) is not None}
        if (effect := self._effect | seen) != self._effect:
            self._effect = effect
            self.stream.emit(effect)

    def _last_chores(self) -> None:
        self.inspector.end()
        self.busy = True
        if not self._introduced and not self.stream.in_worker:
            self._introduce()
        self._gpu.finish()
        self.error_guard(functools.partial(self.tracker.late.collect, wait=True), "loss")()
        if not self.stream.in_worker:
            self.stream.emit(Ended(rss_bytes=facts.peak_rss_bytes(), used_gpus=facts.used_gpus()))
        if self._toggling is None or not self._toggling.active:
            with unseen.without_overrides():
                self._gauges.read(self.tracker.steps, everything=True)
        else:
            self._toggling.close()
