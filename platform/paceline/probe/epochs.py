"""Find the step by which a training has been through an epoch's end, where it validates and saves.

In nested loops, that is once each of them has gone round. In one loop, it is once the DataLoader has begun again
and each `if step % n` has had its turn. Lines are traced until then, so a run that searches is not timed.
"""

import math
import sys
from collections import Counter
from types import FrameType
from typing import Any

from paceline.core.patching import uncompiled
from paceline.probe import frames, loops
from paceline.probe.events import EpochEnd
from paceline.probe.instruments.loaders import Loaders
from paceline.probe.loops import Loop, PeriodicBranch
from paceline.probe.stream import Stream
from paceline.probe.tracking.tracker import Tracker

_FIRST_STEPS = 3  # what runs among these, as `step % n == 0` does, says nothing about how often it will
_WARM_UP_STEPS = 10  # which no rate covers
_FEWEST_STEPS_OF_AN_EPOCH = 12  # a shorter inner loop is a part of one step of the outer
Loops = list[tuple[FrameType, Loop]]  # around the update, innermost first


class EpochSearch:
    """Traces the user's lines until an epoch has ended. Call `on_step` after each step, from the training's thread."""

    def __init__(self, stream: Stream, tracker: Tracker, loaders: Loaders) -> None:
        self._stream = stream
        self._tracker = tracker
        self._loaders = loaders
        self.is_done = False
        self._visits: Counter[tuple[str, int]] = Counter()
        self._last_visit: dict[tuple[str, int], int] = {}  # the steps that had been made by then
        self._entered: dict[Loop, int] = {}  # the first step in each
        self._periods: dict[tuple[str, PeriodicBranch], int | None] = {}
        self._next_forecast = _FIRST_STEPS
        self._trace(on=True)

    def _trace(self, *, on: bool) -> None:
        sys.settrace(self._on_call if on else None)
        for frame in frames.user_frames():
            frame.f_trace = self._on_line if on else None

    @uncompiled
    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        return self._on_line if frames.owner_of(frame.f_code.co_filename) == frames.USER else None

    @uncompiled
    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "line":
            file = frame.f_code.co_filename
            line = file, frame.f_lineno
            if line not in self._visits:
                branch = loops.outline_of(file).branches.get(frame.f_lineno)
                if branch is not None:
                    self._periods[file, branch] = loops.period_of(branch, frame)
            self._visits[line] += 1
            self._last_visit[line] = self._tracker.steps
        return self._on_line

    def on_step(self) -> None:
        if self.is_done:
            return
        steps = self._tracker.steps
        around = [(frame, loop) for frame in frames.user_frames() for loop in loops.loops_around(frame)]
        for _, loop in around:
            self._entered.setdefault(loop, steps)
        if steps > _FIRST_STEPS and self._has_ended(around):
            self.is_done = True
            self._trace(on=False)
            self._stream.emit(EpochEnd(steps=steps, seen=True))
        elif steps >= self._next_forecast:
            self._next_forecast *= 2
            forecast = self._expected_steps(around)
            if forecast:
                self._stream.emit(EpochEnd(steps=forecast, seen=False))

    def _has_run(self, file: str, lines: range, since: int) -> bool:
        return any(self._last_visit.get((file, number), 0) >= max(since, _FIRST_STEPS) for number in lines)

    def _has_gone_round(self, around: Loops) -> bool:
        return all(self._has_run(frame.f_code.co_filename, loop.header, self._entered[loop]) for frame, loop in around)

    def _has_epochs(self, around: Loops) -> bool:
        """Whether the outermost loop counts epochs. It does not around a few updates, as for a GAN's critic."""
        if len(around) <= 1:
            return False
        frame, outermost = around[-1]
        passes = self._visits[frame.f_code.co_filename, outermost.header[0]]
        return self._tracker.steps > _FEWEST_STEPS_OF_AN_EPOCH * passes

    def _has_ended(self, around: Loops) -> bool:
        if not self._has_gone_round(around):
            return False
        if self._has_epochs(around):
            return True
        batches = self._loaders.training_batches
        has_restarted = self._loaders.training_restarted_at >= _FIRST_STEPS
        # With no loop of the user's, a framework's is at work, and only the loader tells.
        if not has_restarted and (not around or self._tracker.steps <= (batches or 0)):
            return False
        return all(self._had_its_turn(file, branch, period) for (file, branch), period in self._periods.items())

    def _had_its_turn(self, file: str, branch: PeriodicBranch, period: int | None) -> bool:
        if self._last_visit[file, branch.line] <= 1:  # it is no part of the loop
            return True
        if period is not None:
            return not period or self._visits[file, branch.line] > period + _WARM_UP_STEPS
        first = branch.first_line_of_body
        return first is not None and self._has_run(file, range(first, first + 1), 0)

    def _expected_steps(self, around: Loops) -> int:
        """The steps that a run would need to pass an epoch's end; 0 if nothing tells."""
        batches = self._loaders.training_batches or 0
        if not self._has_gone_round(around) and len(around) > 1:
            lengths = [loops.length_of(loop, frame) for frame, loop in around[:-1]]
            known = math.prod(filter(None, lengths))
            steps = known * batches if None in lengths else known
        else:
            steps = batches
            for (file, branch), period in self._periods.items():
                steps_apart = max(1, round(self._tracker.steps / self._visits[file, branch.line]))
                steps = max(steps, (period + _WARM_UP_STEPS) * steps_apart if period else 0)
        return steps + 1 if steps else 0
