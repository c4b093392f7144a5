"""Test reversible settings inside a process that is already slow: on and off, in randomised blocks.

That proves in seconds a cause that took an hour to appear. Only trial runs do it.
"""

import math
import random
import statistics
from collections import deque
from collections.abc import Generator, Sequence

from paceline.core.change import Change, Value
from paceline.probe.events import Inspected, Toggled, clock
from paceline.probe.plugins import Override
from paceline.probe.spec import TogglePlan
from paceline.probe.stream import Stream

MOST_PAIRS, FEWEST_PAIRS = 24, 4
_BLOCK_SECONDS, _BLOCK_STEPS = 0.15, 2
_FEWEST_STEPS = 2 * FEWEST_PAIRS * (_BLOCK_STEPS + 1)
# A run has to last this long before it is worth testing in place: a shorter one can be repeated.
_PATIENCE_SECONDS = 20.0
_SLOW = 3.0
_CLEAR_GAIN = 1.5

Steps = Generator[None, None, bool]


class ToggleTests:
    def __init__(self, stream: Stream, settings: Sequence[Override], plan: TogglePlan) -> None:
        self._stream, self._settings, self._plan = stream, settings, plan
        self._running: Steps | None = None
        self.seconds = plan.seconds
        self._last = False
        self._on_since: float | None = None
        self._enough_at = math.inf
        self._origin = self._window_start = clock()
        self._window_step = 0
        self._paces: deque[float] = deque(maxlen=3)
        self._usual = math.inf

    @property
    def active(self) -> bool:
        return self._running is not None

    def close(self) -> None:
        """If the script ends with a setting on, its last steps are not its own."""
        if self._on_since is not None:
            self._stream.emit(Inspected(start=self._on_since))

    def on_step(self, step: int, deadline: float) -> bool:
        """True when the run has served its purpose."""
        if self._running is None:
            planned = step >= (self._plan.step or math.inf)
            self._last = planned or clock() >= deadline - self.seconds
            if not (self._last or self._has_turned_slow(step)):
                return clock() >= self._enough_at
            pace = max(self._paces, default=(clock() - self._origin) / max(step, 1))
            if not self._plan.change and _FEWEST_STEPS * pace > 3 * self.seconds:
                self._usual = math.inf  # steps this slow leave no time for it
                return clock() >= deadline
            self._running = self._test_all(self.seconds)
        try:
            next(self._running)
        except StopIteration as outcome:
            self._running = None
            self._usual, self._window_start, self._window_step = max(self._paces, default=math.inf), clock(), step
            # What remains of the budget is better spent on fresh runs than on more of the same.
            self._enough_at = min(self._enough_at, clock() + max(10.0, (clock() - self._origin) / 4))
            return self._last or bool(outcome.value)
        return False

    def _has_turned_slow(self, step: int) -> bool:
        now = clock()
        if now - self._window_start < 2 or step - self._window_step < 3:
            return False
        self._paces.append((now - self._window_start) / (step - self._window_step))
        self._window_start, self._window_step = now, step
        self._usual = min(self._usual, self._paces[-1])
        return now - self._origin > _PATIENCE_SECONDS and min(self._paces) > _SLOW * self._usual

    def _test_all(self, seconds: float) -> Steps:
        asked = self._plan.change
        values = [(one, asked.get(one.name) if asked else one.guarded(one.worth_toggling)()) for one in self._settings]
        tests = [(setting, value) for setting, value in values if value]
        end, found = clock() + seconds, False
        for position, (setting, value) in enumerate(tests):
            found |= yield from self._test(setting, value, (end - clock()) / (len(tests) - position))
        return found

    def _test(self, setting: Override, value: Value, seconds: float) -> Steps:
        order, started, change = random.Random(setting.name), clock(), Change({setting.name: value})
        block_seconds = max(_BLOCK_SECONDS, min(seconds / (2.5 * MOST_PAIRS), 0.5))
        gains = []
        for pair in range(MOST_PAIRS):
            # The number of pairs depends on the clock alone, never on how they come out.
            if pair >= FEWEST_PAIRS and (clock() - started) * (pair + 1) / pair > seconds:
                break
            pace = {}
            for on in order.sample([False, True], 2):
                begun = clock()
                if on:
                    setting.toggle(value)
                    self._on_since = begun
                yield  # one step to settle
                start, steps = clock(), 0
                while steps < _BLOCK_STEPS or clock() - start < block_seconds:
                    yield
                    steps += 1
                pace[on] = (clock() - start) / steps
                if on:
                    setting.toggle(None)
                    self._on_since = None
                self._stream.emit(Toggled(change=change, test=started, pair=pair, on=on, begun=begun, start=start))
            gains.append(pace[False] / pace[True])
        return statistics.median(gains) >= _CLEAR_GAIN
