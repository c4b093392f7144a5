"""What keeps the probe's cost down in a real training: most steps only get a timestamp.

Between two steps that are measured in detail the probe rests, with its wrappers taken off. A rest has a random
length, so that no fault can keep time with it. It ends early at anything that is no usual step, such as an
evaluation or a new epoch; and while the pace is changing there is none.
"""

import math
import operator
import random
from _thread import allocate_lock
from collections import deque
from collections.abc import Callable
from typing import Any

from paceline.core.patching import uncompiled
from paceline.core.policy import POLICY
from paceline.probe.events import clock
from paceline.probe.stream import EMPTY_ROW, END, FORWARD, KIND, LOADER, OTHER, SOURCE, STAMPED, UPDATE
from paceline.probe.tracker import Tracker

# A training is measured in full until it has passed one of these.
_FIRST_STEPS, _FIRST_SECONDS = 1000, 3.0
# What detail adds to each row. It is that much because torch's work leaves the caches cold for the hooks.
_ROW_SECONDS = 120e-6
# The share of the time that detail may take. It falls, since a short run has few steps to choose from.
_EARLY_DUTY, _SETTLED_DUTY, _EARLY_SECONDS = 0.003, 0.0002, 3.0
_SHORTEST_REST = 3  # steps; a shorter one saves less than it costs
# When slow steps take this share of a second, all steps get detail for a while. If that recurs, then ever more rarely.
_SLOW_SHARE, _WINDOW_SECONDS = 0.15, 1.0
_HOLD_SECONDS, _LONGEST_COOLING_SECONDS = 1.5, 120.0
_OVERDUE_SECONDS, _PATIENCE_SECONDS = 0.5, 0.1
_STAMPED_ROW, _WIDTH = EMPTY_ROW.copy(), len(EMPTY_ROW)
_STAMPED_ROW[KIND], _STAMPED_ROW[LOADER] = UPDATE, STAMPED

# A name in a module, a class or a dictionary: with the probe's hook, and without.
Switch = tuple[Any, Any, Any, Any]


class SamplingMode:
    def __init__(self, tracker: Tracker, on_change: Callable[[], None]) -> None:
        """`on_change` is told when the pace changes."""
        self._tracker, self._on_change = tracker, on_change
        self._switches: list[Switch] = []
        self._lock = allocate_lock()  # the sampler's thread can end a rest too
        self._luck = random.Random()
        self._began = self._window_began = clock()
        self._paces: deque[float] = deque(maxlen=5)  # the mean step of each of the latest rests
        self._best_pace = self._slow_from = math.inf
        self._slow_seconds = self._held_until = self._cool_from = 0.0
        self._cooling = _HOLD_SECONDS
        self._detail_from = (clock(), tracker.steps, tracker.row_count)
        self._rest_from = (0.0, 0)
        self._serials: dict[int, int] = {}
        self._stamps = tracker.stamps
        self._settled, self._due = 0, 0.0
        self.stamp = self._stamping()

    def switch(self, switches: list[Switch]) -> None:
        self._switches = switches

    def _stamping(self) -> Callable[[Any, Any, Any], None]:
        tracker, stamps, closer, length = self._tracker, self._stamps, 0, 0
        end, other, keep = (
            tracker.error_guard(self._end_after_step),
            tracker.error_guard(self._other_update),
            stamps.append,
        )
        mark_device = tracker.error_guard(self._mark_device)

        def aim(optimizer: int, steps: int) -> None:
            nonlocal closer, length
            closer, length = optimizer, steps

        @uncompiled
        def stamp(optimizer: Any, args: Any, kwargs: Any) -> None:
            """All that a resting probe does in a step. Each object that it touches is a miss of the cache."""
            if id(optimizer) != closer:
                return other(optimizer)  # type: ignore[no-any-return]
            keep(now := clock())
            if tracker.device_clock is not None:
                mark_device(now)
            tracker.passing = False
            if len(stamps) >= length:
                end()

        self._aim = aim
        return stamp

    def _mark_device(self, now: float) -> None:
        """On a GPU the host's timestamp says only when the step was queued."""
        if (device_clock := self._tracker.device_clock) is not None:
            device_clock.mark(OTHER, now, ends_row=True)

    def _write(self, ends: list[float], serial: int) -> None:
        tracker, rows = self._tracker, _STAMPED_ROW * len(ends)
        seconds = list(map(operator.sub, ends, [tracker.mark, *ends]))
        rows[OTHER::_WIDTH], rows[SOURCE::_WIDTH], rows[END::_WIDTH] = seconds, [serial] * len(ends), ends
        tracker.stream.rows.extend(rows)
        tracker.mark, tracker.row_count = ends[-1], tracker.row_count + len(ends)
        self._slow_seconds += sum(filter(self._slow_from.__lt__, seconds))

    def _settle(self) -> None:
        if ends := self._stamps[self._settled :]:
            self._settled += len(ends)
            self._tracker.steps += len(ends)
            self._write(ends, self._tracker.optimizer_serial)

    def settle(self) -> None:
        """Turn the stamps so far into rows."""
        if self._lock.acquire(timeout=_PATIENCE_SECONDS):
            try:
                self._settle()
                if clock() >= self._due and self._tracker.resting:
                    self._aim(id(self._tracker.optimizer()), 0)
            finally:
                self._lock.release()

    def _other_update(self, optimizer: Any) -> None:
        if (serial := self._serials.get(id(optimizer))) is None:
            self.wake(OTHER)
            self._tracker.end_update(optimizer, None)
            return
        self.settle()
        self._write([now := clock()], serial)
        self._mark_device(now)
        self._tracker.other_updates += 1
        self._tracker.passing = False
        if self._tracker.mark >= self._due + _OVERDUE_SECONDS:  # the one that ended each step has stopped
            self._end_after_step()

    def consider(self) -> None:
        """After a step in detail."""
        tracker, (began, steps, rows) = self._tracker, self._detail_from
        now, made = tracker.mark, tracker.steps - steps
        if made < 1 or now < self._held_until:
            return
        if tracker.steps < _FIRST_STEPS and now < self._began + _FIRST_SECONDS:
            return
        self._detail_from = now, tracker.steps, tracker.row_count
        if not self._paces or made > _SHORTEST_REST:
            self._paces.clear()
        pace = sorted(self._paces)[len(self._paces) // 2] if self._paces else (now - began) / made
        duty = max(_SETTLED_DUTY, _EARLY_DUTY * min(1.0, _EARLY_SECONDS / (now - self._began)))
        seconds = _ROW_SECONDS * (tracker.row_count - rows) / made / duty
        if seconds < _SHORTEST_REST * pace:
            self._paces.clear()
        elif not self._has_changed(now, pace) and self._lock.acquire(blocking=False):
            try:
                self._begin(1 + int(self._luck.expovariate(pace / seconds)), now + 6 * seconds, pace)
            finally:
                self._lock.release()

    def _has_changed(self, now: float, pace: float) -> bool:
        if now < self._window_began + _WINDOW_SECONDS:
            return False
        stalls = self._slow_seconds > _SLOW_SHARE * (now - self._window_began)
        self._window_began, self._slow_seconds, self._best_pace = now, 0.0, min(self._best_pace, pace)
        doubled = pace > POLICY.beyond_noise * self._best_pace
        if not doubled and (not stalls or now < self._cool_from):
            return False
        self._best_pace = pace if doubled else self._best_pace
        self._cooling = min(3 * self._cooling, _LONGEST_COOLING_SECONDS)
        self._held_until = self._window_began = now + _HOLD_SECONDS
        self._cool_from = self._held_until + self._cooling
        self._on_change()
        return True

    def _begin(self, steps: int, latest: float, pace: float) -> None:
        tracker = self._tracker
        self._serials = {id(one): tracker.serials[one] for one in list(tracker.born) if one in tracker.serials}
        self._stamps.clear()
        self._settled = 0
        self._aim(id(tracker.optimizer()), steps)
        self._due, self._slow_from = min(latest, tracker.due), float(POLICY.beyond_noise * pace)
        self._rest_from = tracker.mark, tracker.steps
        _turn(self._switches, on=False)
        tracker.resting = True

    def _end(self) -> bool:
        tracker = self._tracker
        if not tracker.resting or not self._lock.acquire(timeout=_PATIENCE_SECONDS):
            return False
        try:
            if not tracker.resting:
                return False
            tracker.resting = tracker.passing = False
            _turn(self._switches, on=True)
            self._settle()
        finally:
            self._lock.release()
        if made := tracker.steps - self._rest_from[1]:
            self._paces.append((tracker.mark - self._rest_from[0]) / made)
        self._detail_from = tracker.mark, tracker.steps, tracker.row_count
        return True

    def _end_after_step(self) -> None:
        if self._end():
            self._tracker.skip_time()

    def wake(self, phase: int | None = None) -> None:
        """End the rest within a step. Its phases are lost, unless nothing has happened in it yet."""
        tracker, begun = self._tracker, self._tracker.passing
        if self._end():
            tracker.resume(OTHER if phase is None and begun else phase)
            if tracker.steps == self._rest_from[1]:  # perhaps every step does this
                self._held_until = clock() + _OVERDUE_SECONDS
            # The step before a rest stands for those in it, and this one is no usual step.
            self._detail_from = tracker.mark, tracker.steps + 1, tracker.row_count

    def seen_in(self, phase: int | None, now: float) -> int:
        """For the sampler: the phase that a stack shows, if it shows one. Returns the likeliest."""
        tracker = self._tracker
        self.settle()
        if now > tracker.mark + max(_OVERDUE_SECONDS, 3 * self._slow_from):
            # The step has stalled, or the script has gone on to something else.
            self._slow_seconds += now - tracker.mark
            self.wake(OTHER)
        return phase if phase is not None else FORWARD if tracker.passing else OTHER


def _turn(switches: list[Switch], *, on: bool) -> None:
    """Whatever the script or an instrument has put in a hook's place stays there."""
    for owner, name, hooked, plain in switches:
        old, new = (plain, hooked) if on else (hooked, plain)
        if isinstance(owner, dict):
            # Only the value changes: torch may be going through this dictionary.
            if owner.get(name) is old:
                owner[name] = new
        elif vars(owner).get(name) is old:
            setattr(owner, name, new)
