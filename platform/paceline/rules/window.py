"""The part of a training that a test has to repeat, and what is measured on it."""

import math
from dataclasses import dataclass

import numpy as np

from paceline.analysis.evidence import Evidence
from paceline.analysis.shape import Floats, Mask, Shape
from paceline.analysis.verdict import Verdict, judged_steps, phase_seconds
from paceline.core.policy import POLICY
from paceline.rules.cause import Hypothesis
from paceline.storage.recording.recording import Recording

_ENOUGH_SECONDS, _ENOUGH_STEPS, _ENOUGH_STALLS = 0.6, 14, 5
_SMALLEST_STALL = 2.0


@dataclass(frozen=True)
class StepTimes:
    """Mean seconds a step."""

    slow: float
    fast: float


@dataclass(frozen=True, kw_only=True)
class StepWindow:
    steps: int  # a rerun is cut here
    start: int  # and measured from here
    fast: tuple[int, int] | None = None  # the steps before a decay or a cliff
    stall: float | None = None  # of spikes: a step that takes this many times the median is one
    with_warm_up: bool = False
    early: bool = False  # it ends before the slowdown, with which the suspect has nothing to do
    wall: bool = False  # occasional evaluation counts too

    def pace(self, recording: Recording) -> StepTimes | None:
        """None if the run did not get there."""
        seconds, at = phase_seconds(recording)[0].sum(axis=1), recording.steps.index.to_numpy()
        seconds = recording.steps["seconds"].to_numpy() if self.wall else seconds
        judged: Mask = at > 0 if self.with_warm_up else judged_steps(recording.steps)
        slow = seconds[judged & (at >= self.start) & (at < self.steps)]
        if not len(slow) or recording.step_count < (self.start + self.steps) / 2:
            return None
        if self.stall is not None:
            # Against the median, the machine's wandering would pass for stalls that stay.
            return StepTimes(float(slow.mean()), float(slow[slow <= self.stall * np.median(slow)].mean()))
        if self.fast is None:
            return StepTimes(float(slow.mean()), float(np.median(slow)))
        fast = seconds[judged & (at >= self.fast[0]) & (at < self.fast[1])]
        return StepTimes(float(slow.mean()), float(fast.mean() if len(fast) else seconds[judged][0]))


def window_for(evidence: Evidence, hypothesis: Hypothesis) -> StepWindow:
    """The shortest rerun that still shows the symptom."""
    verdict, count = evidence.verdict, evidence.verdict.steps
    if hypothesis.wall_steps is not None and not verdict.worsens:
        seconds = evidence.recording.steps["seconds"].to_numpy()
        heavy = verdict.judged & (seconds > _SMALLEST_STALL * np.median(seconds))
        rare = seconds[heavy].sum() > POLICY.costly_share * seconds[verdict.judged].sum()
        steps = max(hypothesis.wall_steps, _enough(verdict, seconds, heavy if rare else None))
        return StepWindow(steps=steps, start=0, wall=True)
    if hypothesis.from_first_step:
        return StepWindow(steps=count, start=1, with_warm_up=True)
    if verdict.worsens and hypothesis.constant:
        steps = min(int(verdict.numbers[verdict.fast][-1]) + 1, _enough(verdict, verdict.seconds))
        return StepWindow(
            steps=min(count, max(steps, _ENOUGH_STEPS)), start=0, early=True, wall=hypothesis.wall_steps is not None
        )
    if verdict.worsens:
        slow, fast = verdict.numbers[verdict.slow], verdict.numbers[verdict.fast]
        if verdict.shape == Shape.DECAY:
            start, steps = int(slow[0]), int(slow[-1]) + 1  # the very steps that the verdict calls slow
        else:
            start = int(slow[0])
            steps = start + max(_ENOUGH_STEPS, start // 20, int(2000 * _ENOUGH_SECONDS / (verdict.slow_ms or 1)))
        return StepWindow(steps=min(steps, count), start=start, fast=(int(fast[0]), min(int(fast[-1]) + 1, start)))
    if verdict.shape == Shape.INTERMITTENT:
        return StepWindow(steps=count, start=0)
    if hypothesis.grows:
        return StepWindow(steps=count, start=count * 3 // 4)
    stall = max(_SMALLEST_STALL, math.sqrt(verdict.slowdown or 1)) if verdict.shape == Shape.SPIKES else None
    return StepWindow(steps=_enough(verdict, verdict.seconds, verdict.slow if stall else None), start=0, stall=stall)


def _enough(verdict: Verdict, seconds: Floats, stalls: Mask | None = None) -> int:
    seconds = np.where(verdict.judged, seconds, 0)
    spent, done = np.cumsum(seconds), np.cumsum(verdict.judged)
    enough = (spent >= _ENOUGH_SECONDS) & (done >= _ENOUGH_STEPS)
    if stalls is not None:  # as many stalls, and as costly, as in the whole run
        enough &= (np.cumsum(stalls) >= _ENOUGH_STALLS) & (spent >= 0.85 * done * spent[-1] / done[-1])
    return int(verdict.numbers[enough.argmax()]) + 1 if enough.any() else verdict.steps
