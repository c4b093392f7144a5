"""What keeps the probe's cost down in a real training: most steps only get a timestamp.

Between two steps that are measured in detail the probe rests, with its wrappers taken off. A rest has a random
length, so that no fault can keep time with it. It ends early at anything that is no usual step, such as an
evaluation or a new epoch; and while the pace is changing there is none.
"""

import math
import random
from _thread import allocate_lock
from collections import deque
from collections.abc import Callable
from typing import Any

from paceline.core.patching import uncompiled
from paceline.core.policy import POLICY
from paceline.probe.events import clock
from paceline.probe.stream import FORWARD, OTHER, STAMPED, UPDATE
from paceline.probe.tracker import NAN, Tracker

# A training is measured in full until it has passed one of these.
_FIRST_STEPS, _FIRST_SECONDS = 1000, 3.0
# What detail adds to each row. It is that much because torch's work leaves the caches cold for the hooks.
_ROW_SECONDS = 50e-6
# The share of the time that detail may take. It falls, since a short run has few steps to choose from.
_EARLY_DUTY, _SETTLED_DUTY, _EARLY_SECONDS = 0.003, 0.0003, 3.0
_SHORTEST_REST = 3  # steps; a shorter one saves less than it costs
# When slow steps take this share of a second, all steps get detail for a while. If that recurs, then ever more rarely.
_SLOW_SHARE, _WINDOW_SECONDS = 0.15, 1.0
_HOLD_SECONDS, _LONGEST_COOLING_SECONDS = 1.5, 120.0
_OVERDUE_SECONDS = 0.5

# A name in a module, a class or a dictionary: with the probe's hook, and without.
Switch = tuple[Any, Any, Any, Any]


class Rests:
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
        self._closer, self._last_step, self._due = 0, 0, 0.0
        self.stamp = self._stamping()

    def switch(self, switches: list[Switch]) -> None:
        self._switches = switches

    def _stamping(self) -> Callable[[Any, Any, Any], None]:
        tracker, keep = self._tracker, self._tracker.stream.rows.extend
        end, unknown = tracker.shield(self._end_after_step), tracker.shield(self._meet)

        @uncompiled
        def stamp(optimizer: Any, args: Any, kwargs: Any) -> None:
            """All that a resting probe does in a step."""
            now, serial = clock(), self._serials.get(id(optimizer))
            if serial is None:
                return unknown(optimizer)  # type: ignore[no-any-return]
            seconds = now - tracker.mark
            keep((0.0, 0.0, 0.0, 0.0, 0.0, seconds, NAN, NAN, NAN, serial, UPDATE, STAMPED, now))
            tracker.mark, tracker.passing = now, False
            tracker.row_count += 1
            if seconds > self._slow_from:
                self._slow_seconds += seconds
            if serial == self._closer:
                tracker.steps += 1
                if tracker.steps >= self._last_step or now >= self._due:
                    end()

        return stamp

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
        self._closer, self._last_step = tracker.optimizer_serial, tracker.steps + steps
        self._due, self._slow_from = min(latest, tracker.due), POLICY.beyond_noise * pace
        self._rest_from = tracker.mark, tracker.steps
        _turn(self._switches, on=False)
        tracker.resting = True

    def _end(self) -> bool:
        tracker = self._tracker
        if not self._lock.acquire(blocking=False):
            return False
        try:
            if not tracker.resting:
                return False
            tracker.resting = tracker.passing = False
            _turn(self._switches, on=True)
        finally:
            self._lock.release()
        if made := tracker.steps - self._rest_from[1]:
            self._paces.append((tracker.mark - self._rest_from[0]) / made)
        self._detail_from = tracker.mark, tracker.steps, tracker.row_count
        return True

    def _end_after_step(self) -> None:
        tracker = self._tracker
        if self._end():
            if tracker.mark_device is not None:
                tracker.mark_device(None)
            tracker.mark = clock()

    def _meet(self, optimizer: Any) -> None:
        """One that the rest knows nothing of has made an update."""
        self.wake(OTHER)
        self._tracker.end_update(optimizer, None)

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
