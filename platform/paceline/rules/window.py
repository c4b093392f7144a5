"""The steps of a training that a test has to repeat, and the step times that are measured on them."""

import math
from dataclasses import dataclass

import numpy as np

from paceline.analysis.evidence import Evidence
from paceline.analysis.shape import Shape
from paceline.analysis.verdict import Verdict, judged_steps, phase_seconds
from paceline.core.policy import POLICY
from paceline.rules.hypothesis import Hypothesis
from paceline.storage.arrays import Floats, Mask
from paceline.storage.recording.recording import Recording

# A window shorter than any of these gives too noisy a mean.
_ENOUGH_SECONDS = 0.6
_ENOUGH_STEPS = 14
_ENOUGH_STALLS = 5
_SMALLEST_STALL_RATIO = 2.0  # times the median step
_TYPICAL_COST_SHARE = 0.85  # of the whole run's mean step: a window with less has missed its share of the stalls
_ONSET_DIVISOR = 20  # a cliff comes at a slightly different step in each run, so go a twentieth beyond it


@dataclass(frozen=True)
class StepTimes:
    """The mean seconds of a step in one run: where it shows the symptom, and where it does not."""

    slow: float
    fast: float


@dataclass(frozen=True, kw_only=True)
class StepWindow:
    """How far the reruns of a test go, and which of their steps are timed."""

    steps: int  # a rerun is cut here
    start: int  # and measured from here
    fast: tuple[int, int] | None = None  # the steps before a decay or a cliff
    stall: float | None = None  # for spikes: a step that takes this many times the median is a stall
    with_warm_up: bool = False
    early: bool = False  # it ends before the slowdown, with which the suspect has nothing to do
    wall: bool = False  # by the wall clock, so that occasional evaluation counts too

    def step_times(self, recording: Recording) -> StepTimes | None:
        """Measure a run's step times in this window. None if the run did not get half way through it."""
        numbers = recording.steps.index.to_numpy()
        seconds = recording.steps["seconds"].to_numpy() if self.wall else phase_seconds(recording)[0].sum(axis=1)
        judged: Mask = numbers > 0 if self.with_warm_up else judged_steps(recording.steps)
        slow = seconds[judged & (numbers >= self.start) & (numbers < self.steps)]
        if not len(slow) or recording.step_count < (self.start + self.steps) / 2:
            return None
        if self.stall is not None:
            # Against the median, the machine's wandering would pass for stalls that stay.
            return StepTimes(float(slow.mean()), float(slow[slow <= self.stall * np.median(slow)].mean()))
        if self.fast is None:
            return StepTimes(float(slow.mean()), float(np.median(slow)))
        fast = seconds[judged & (numbers >= self.fast[0]) & (numbers < self.fast[1])]
        return StepTimes(float(slow.mean()), float(fast.mean() if len(fast) else seconds[judged][0]))


def general_window(evidence: Evidence) -> StepWindow:
    """Return the window for a test that is about no particular hypothesis."""
    return window_for(evidence, Hypothesis("", "", wall_steps=0))


def window_for(evidence: Evidence, hypothesis: Hypothesis) -> StepWindow:
    """Return the shortest window that still shows the symptom."""
    verdict = evidence.verdict
    if hypothesis.wall_steps is not None and not verdict.worsens:
        return _wall_clock_window(evidence, hypothesis.wall_steps)
    if hypothesis.from_first_step:
        return StepWindow(steps=verdict.steps, start=1, with_warm_up=True)
    if verdict.worsens and hypothesis.constant:
        return _window_before_slowdown(verdict, wall=hypothesis.wall_steps is not None)
    if verdict.worsens:
        return _window_after_slowdown(verdict)
    if verdict.shape == Shape.INTERMITTENT:
        return StepWindow(steps=verdict.steps, start=0)
    if hypothesis.grows:
        return StepWindow(steps=verdict.steps, start=verdict.steps * 3 // 4)
    if verdict.shape == Shape.SPIKES:
        stall = max(_SMALLEST_STALL_RATIO, math.sqrt(verdict.slowdown or 1))
        return StepWindow(steps=_enough_steps(verdict, verdict.seconds, verdict.slow), start=0, stall=stall)
    return StepWindow(steps=_enough_steps(verdict, verdict.seconds), start=0)


def _wall_clock_window(evidence: Evidence, fewest_steps: int) -> StepWindow:
    verdict = evidence.verdict
    seconds = evidence.recording.steps["seconds"].to_numpy()
    stalls = verdict.judged & (seconds > _SMALLEST_STALL_RATIO * np.median(seconds))
    stalls_matter = seconds[stalls].sum() > POLICY.costly_share * seconds[verdict.judged].sum()
    steps = _enough_steps(verdict, seconds, stalls if stalls_matter else None)
    return StepWindow(steps=max(fewest_steps, steps), start=0, wall=True)


def _window_before_slowdown(verdict: Verdict, *, wall: bool) -> StepWindow:
    fast_steps = int(verdict.numbers[verdict.fast][-1]) + 1
    steps = max(min(fast_steps, _enough_steps(verdict, verdict.seconds)), _ENOUGH_STEPS)
    return StepWindow(steps=min(verdict.steps, steps), start=0, early=True, wall=wall)


def _window_after_slowdown(verdict: Verdict) -> StepWindow:
    slow, fast = verdict.numbers[verdict.slow], verdict.numbers[verdict.fast]
    start = int(slow[0])
    if verdict.shape == Shape.DECAY:
        steps = int(slow[-1]) + 1  # the very steps that the verdict calls slow
    else:
        steps_for_time = int(2 * 1000 * _ENOUGH_SECONDS / (verdict.slow_ms or 1))
        steps = start + max(_ENOUGH_STEPS, start // _ONSET_DIVISOR, steps_for_time)
    fast_range = (int(fast[0]), min(int(fast[-1]) + 1, start))
    return StepWindow(steps=min(steps, verdict.steps), start=start, fast=fast_range)


def _enough_steps(verdict: Verdict, seconds: Floats, stalls: Mask | None = None) -> int:
    """Return the fewest steps that give a stable mean; with `stalls`, that also hold a fair share of those."""
    spent = np.cumsum(np.where(verdict.judged, seconds, 0))
    done = np.cumsum(verdict.judged)
    enough = (spent >= _ENOUGH_SECONDS) & (done >= _ENOUGH_STEPS)
    if stalls is not None:
        enough &= np.cumsum(stalls) >= _ENOUGH_STALLS
        enough &= spent >= _TYPICAL_COST_SHARE * done * spent[-1] / done[-1]
    if not enough.any():
        return verdict.steps
    return int(verdict.numbers[enough.argmax()]) + 1
