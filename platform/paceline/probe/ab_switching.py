"""A/B switching: test reversible settings inside a process that is already slow, on and off in randomised blocks.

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
from paceline.probe.spec import SwitchingPlan
from paceline.probe.stream import Stream

MOST_PAIRS = 24
FEWEST_PAIRS = 4
# A block has at least this long and this many steps, after one step to settle. With time to spare, blocks are longer.
_SHORTEST_BLOCK_SECONDS = 0.15
_LONGEST_BLOCK_SECONDS = 0.5
_BLOCK_STEPS = 2
_BLOCKS_PER_PAIR = 2.5  # two, and an allowance for their settling
_FEWEST_STEPS = 2 * FEWEST_PAIRS * (_BLOCK_STEPS + 1)
_MOST_OVERRUN = 3  # the shortest test may take so many times the planned seconds
# The step time is measured over windows of at least this long and this many steps.
_WINDOW_SECONDS = 2
_WINDOW_STEPS = 3
# A run has turned slow when its last windows all have so many times its best step time.
_SLOW_WINDOWS = 3
_SLOW_FACTOR = 3.0
# A run has to last this long before it is worth testing in place: a shorter one can be repeated.
_PATIENCE_SECONDS = 20.0
_CLEAR_GAIN = 1.5  # a setting that gains this much has explained the slowdown, so the run can end
# After a test with no such gain, the run goes on for this share of its time so far, and at least this long.
_AFTERMATH_SHARE = 0.25
_LEAST_AFTERMATH_SECONDS = 10.0

# A test in progress. It yields to let one step run, and returns whether it has found a clear gain.
_Test = Generator[None, None, bool]


class AbSwitching:
    """Waits until the run has turned slow, or nears its end, and then tests each setting that seems worth it."""

    def __init__(self, stream: Stream, settings: Sequence[Override], plan: SwitchingPlan) -> None:
        self._stream = stream
        self._settings = settings
        self._plan = plan
        self.seconds = plan.seconds
        self._running: _Test | None = None
        self._is_last_test = False
        self._on_since: float | None = None
        self._enough_at = math.inf
        self._began = self._window_start = clock()
        self._window_first_step = 0
        self._recent_step_seconds: deque[float] = deque(maxlen=_SLOW_WINDOWS)
        self._usual_step_seconds = math.inf

    @property
    def active(self) -> bool:
        return self._running is not None

    def close(self) -> None:
        """If the script ends with a setting on, mark its last steps as not its own."""
        if self._on_since is not None:
            self._stream.emit(Inspected(start=self._on_since))

    def on_step(self, step: int, deadline: float) -> bool:
        """Return True when the run has served its purpose."""
        if self._running is None:
            is_planned = step >= (self._plan.step or math.inf)
            self._is_last_test = is_planned or clock() >= deadline - self.seconds
            if not (self._is_last_test or self._has_turned_slow(step)):
                return clock() >= self._enough_at
            step_seconds = max(self._recent_step_seconds, default=(clock() - self._began) / max(step, 1))
            if not self._plan.change and _FEWEST_STEPS * step_seconds > _MOST_OVERRUN * self.seconds:
                self._usual_step_seconds = math.inf  # steps this slow leave no time for it
                return clock() >= deadline
            self._running = self._test_all()
        try:
            next(self._running)
        except StopIteration as outcome:
            self._end_test(step)
            return self._is_last_test or bool(outcome.value)
        return False

    def _end_test(self, step: int) -> None:
        now = clock()
        self._running = None
        self._usual_step_seconds = max(self._recent_step_seconds, default=math.inf)
        self._window_start = now
        self._window_first_step = step
        # What remains of the budget is better spent on fresh runs than on more of the same.
        aftermath_seconds = max(_LEAST_AFTERMATH_SECONDS, _AFTERMATH_SHARE * (now - self._began))
        self._enough_at = min(self._enough_at, now + aftermath_seconds)

    def _has_turned_slow(self, step: int) -> bool:
        now = clock()
        seconds = now - self._window_start
        steps = step - self._window_first_step
        if seconds < _WINDOW_SECONDS or steps < _WINDOW_STEPS:
            return False
        self._recent_step_seconds.append(seconds / steps)
        self._window_start = now
        self._window_first_step = step
        self._usual_step_seconds = min(self._usual_step_seconds, seconds / steps)
        is_slow = min(self._recent_step_seconds) > _SLOW_FACTOR * self._usual_step_seconds
        return is_slow and now - self._began > _PATIENCE_SECONDS

    def _test_all(self) -> _Test:
        asked = self._plan.change
        tests = []
        for setting in self._settings:
            value = asked.get(setting.name) if asked else setting.guarded(setting.worth_toggling)()
            if value:
                tests.append((setting, value))
        end = clock() + self.seconds
        has_gained = False
        for position, (setting, value) in enumerate(tests):
            has_gained |= yield from self._test(setting, value, (end - clock()) / (len(tests) - position))
        return has_gained

    def _test(self, setting: Override, value: Value, seconds: float) -> _Test:
        order = random.Random(setting.name)
        change = Change({setting.name: value})
        started = clock()
        block_seconds = min(seconds / (_BLOCKS_PER_PAIR * MOST_PAIRS), _LONGEST_BLOCK_SECONDS)
        block_seconds = max(block_seconds, _SHORTEST_BLOCK_SECONDS)
        gains = []
        for pair in range(MOST_PAIRS):
            # The number of pairs depends on the clock alone, never on how they come out.
            if pair >= FEWEST_PAIRS and (clock() - started) * (pair + 1) / pair > seconds:
                break
            step_seconds = {}
            for on in order.sample([False, True], 2):
                begun = clock()
                if on:
                    setting.toggle(value)
                    self._on_since = begun
                yield  # one step to settle
                start = clock()
                steps = 0
                while steps < _BLOCK_STEPS or clock() - start < block_seconds:
                    yield
                    steps += 1
                step_seconds[on] = (clock() - start) / steps
                if on:
                    setting.toggle(None)
                    self._on_since = None
                self._stream.emit(Toggled(change=change, test=started, pair=pair, on=on, begun=begun, start=start))
            gains.append(step_seconds[False] / step_seconds[True])
        return statistics.median(gains) >= _CLEAR_GAIN
