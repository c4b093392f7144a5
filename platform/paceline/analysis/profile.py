"""Where the time goes by user line, and which lines differ between slow and fast steps."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from paceline.analysis.arrays import TINY
from paceline.analysis.device_profile import StackTime, is_on_device_clock, time_on_device_clock
from paceline.analysis.line_tracing import misplaced_samples
from paceline.analysis.owners import Owners
from paceline.core.values import Location
from paceline.probe.stream import BACKWARD, EVALUATION, PHASES, UNPLACED
from paceline.storage.arrays import Floats, Mask
from paceline.storage.recording.profile import Place, Stack
from paceline.storage.recording.recording import Recording

FEWEST_SAMPLES = 20  # with fewer, each one moves a share by more than 5%
_FEWEST_UNPLACED_SAMPLES = 10  # fewer say nothing about their share
_ORDINARY_STEP_FACTOR = 3  # times the median step; a longer one holds rare work
_SURE_SAMPLES, _SURE_DEVIATIONS = 3, 2  # a line's gain is beyond chance with so many of both
_LEAST_OTHER_SHARE = 0.05  # of a step; keeps the sampling error of a line that takes all of it above zero


@dataclass(frozen=True, kw_only=True)
class LineTime:
    """Time per step at one line. A worker's or thread's time runs beside the training's own."""

    where: Location
    place: Place
    phase: str | None
    call: str | None
    leaf: str | None
    callers: tuple[Location, ...]
    fast_ms: float
    slow_ms: float
    samples: int
    share: float  # of the slow steps' time: what it gained, or what it takes if nothing is compared
    sure: bool  # beyond the chance of sampling
    rest_growth: float | None = None  # of the time outside its phase, by the steps' own clock
    on_device: bool = False  # most of it is the time of the kernels that the line launches


def unplaced_share(recording: Recording) -> float:
    """The share of the sampled time whose line is not known. 0 where there are too few samples to tell."""
    samples, stacks = recording.profile
    unplaced = samples["stack"].isin([number for number, stack in enumerate(stacks) if stack.call == UNPLACED])
    if unplaced.sum() < _FEWEST_UNPLACED_SAMPLES:
        return 0.0
    return float(samples["weight"][unplaced].sum() / samples["weight"].sum())


def sample_count(recording: Recording, among: Mask) -> int:
    samples, _ = recording.profile
    return int(among[samples["step"]].sum())


def time_by_stack(
    recording: Recording, seconds: Floats, among: Mask, *, with_evaluation: bool = False
) -> list[StackTime]:
    """Each stack's time in the mean of the steps `among`. Samples give the shares, and `seconds` the total."""
    profile = _Profile(recording, seconds, with_evaluation)
    # Line-traced steps speak only for ordinary ones. A rare statement is missing from them, and yet is no mistake.
    ordinary = among & (seconds <= _ORDINARY_STEP_FACTOR * np.median(seconds[among]))
    sampled_ms: dict[Location, float] = defaultdict(float)
    for time in profile.times(ordinary):
        if time.stack.lines and time.stack.place == Place.MAIN:
            sampled_ms[time.stack.lines[-1]] += time.ms
    owners = misplaced_samples(recording, ordinary, sampled_ms)
    on_gpu = "gpu_busy" in recording.steps
    return [replace(time, stack=_corrected(time.stack, owners, on_gpu)) for time in profile.times(among)]


def _corrected(stack: Stack, owners: dict[Location, Location], on_gpu: bool) -> Stack:
    if not stack.lines or stack.place != Place.MAIN or stack.lines[-1] not in owners:
        return stack
    # Kernels are not sampled; and on a GPU a hook of the backward pass runs in a thread that is not traced.
    if stack.on_device or (on_gpu and stack.phase == BACKWARD):
        return stack
    return replace(stack, lines=(*stack.lines[:-1], owners[stack.lines[-1]]), call=None, leaf=None)


class _Profile:
    """A recording's samples, scaled to the time of its steps."""

    def __init__(self, recording: Recording, seconds: Floats, with_evaluation: bool) -> None:
        self._recording = recording
        self._seconds = seconds
        self._with_evaluation = with_evaluation or not recording.evaluates_occasionally
        samples, self._stacks = recording.profile
        if not self._with_evaluation and not samples.empty:
            evaluating = np.array([stack.phase == EVALUATION for stack in self._stacks])[samples["stack"]]
            evaluation_ends = samples[evaluating].groupby("step")["time"].max()
            samples = samples[~(samples["time"] <= samples["step"].map(evaluation_ends))]
        self._samples = samples

    def times(self, among: Mask) -> list[StackTime]:
        samples = self._samples[among[self._samples["step"]]]
        sampled = self._sampled_times(samples, among)
        if not is_on_device_clock(self._recording, among):
            return sampled
        is_main = np.array([stack.place == Place.MAIN for stack in self._stacks], bool)[samples["stack"]]
        main = time_on_device_clock(self._recording, among, samples[is_main], with_evaluation=self._with_evaluation)
        scale = 1000 * self._seconds[among].mean() / sum(time.ms for time in main)
        background = [time for time in sampled if time.stack.place != Place.MAIN]
        return [replace(time, ms=time.ms * scale) for time in main] + background

    def _sampled_times(self, samples: pd.DataFrame, among: Mask) -> list[StackTime]:
        totals = samples.groupby("stack")["weight"].agg(["sum", "count"])
        main_weight = sum(weight for index, weight in totals["sum"].items() if self._stacks[index].place == Place.MAIN)
        main_scale = 1000 * self._seconds[among].mean() / main_weight if main_weight else 0.0
        times = []
        for index, weight, count in totals.itertuples():
            stack = self._stacks[index]
            scale = main_scale if stack.place == Place.MAIN else 1000 / among.sum()
            times.append(StackTime(stack, float(weight * scale), count))
        return times


@dataclass
class _Side:
    """The slow or the fast steps of a comparison."""

    step_ms: float = 0.0
    samples: float = 0.0  # of the training's own thread
    by_line: dict[tuple[Location, Place], list[StackTime]] = field(default_factory=lambda: defaultdict(list))


def _side(recording: Recording, seconds: Floats, among: Mask | None) -> _Side:
    if among is None or not among.any():
        return _Side()
    owners = Owners(recording, among)
    side = _Side(step_ms=1000 * seconds[among].mean())
    for time in time_by_stack(recording, seconds, among):
        if time.stack.place == Place.MAIN:
            side.samples += time.samples
        for stack, share in owners.of(time.stack):
            if stack.lines:
                owned = StackTime(stack, time.ms * share, time.samples * share)
                side.by_line[stack.lines[-1], stack.place].append(owned)
    return side


def line_times(recording: Recording, seconds: Floats, slow: Mask, fast: Mask | None = None) -> list[LineTime]:
    """Lines by the time they gained from the `fast` steps to the `slow`; or by their time in `slow`."""
    slow_side, fast_side = _side(recording, seconds, slow), _side(recording, seconds, fast)
    growth_outside = {} if fast is None else _growth_outside_each_phase(recording.steps, slow, fast)
    lines = [_line_time(key, slow_side, fast_side) for key in slow_side.by_line]
    lines = [replace(line, rest_growth=growth_outside.get(line.phase)) for line in lines]
    return sorted(lines, key=lambda line: -line.share)


def _line_time(key: tuple[Location, Place], slow: _Side, fast: _Side) -> LineTime:
    in_slow, in_fast = slow.by_line[key], fast.by_line.get(key, [])
    slow_ms, slow_samples = sum(time.ms for time in in_slow), sum(time.samples for time in in_slow)
    fast_ms, fast_samples = sum(time.ms for time in in_fast), sum(time.samples for time in in_fast)
    # A line unseen among few fast samples may still have held a sample's worth of their time.
    fast_error = (fast_ms + fast.step_ms / (fast.samples + 1)) / math.sqrt(fast_samples + 1)
    other_share = max(_LEAST_OTHER_SHARE, 1 - slow_ms / slow.step_ms)
    slow_error = slow_ms * math.sqrt(other_share / max(slow_samples, TINY))
    gain_ms = slow_ms - fast_ms
    stack = _representative(in_slow, in_fast)
    where, place = key
    return LineTime(
        where=where,
        place=place,
        phase=PHASES[stack.phase] if stack.phase >= 0 else None,
        call=stack.call,
        leaf=stack.leaf,
        callers=stack.lines[:-1],
        fast_ms=fast_ms,
        slow_ms=slow_ms,
        samples=round(slow_samples),
        share=gain_ms / slow.step_ms,
        sure=slow_samples >= _SURE_SAMPLES and gain_ms > _SURE_DEVIATIONS * math.hypot(slow_error, fast_error),
        on_device=stack.on_device,
    )


def _growth_outside_each_phase(steps: pd.DataFrame, slow: Mask, fast: Mask) -> dict[str | None, float]:
    slow_phases = steps.loc[slow, list(PHASES)].median().fillna(0)
    fast_phases = steps.loc[fast, list(PHASES)].median().fillna(0)
    growth: dict[str | None, float] = {}
    for phase in PHASES:
        fast_seconds = fast_phases.drop(phase).sum()
        if fast_seconds > 0:
            growth[phase] = float(slow_phases.drop(phase).sum() / fast_seconds)
    return growth


def _representative(in_slow: list[StackTime], in_fast: list[StackTime]) -> Stack:
    """The stack that gained most, under the library call that gained most."""
    by_stack: dict[Stack, float] = defaultdict(float)
    for time in in_slow:
        by_stack[time.stack] += time.ms
    for time in in_fast:
        by_stack[time.stack] -= time.ms
    by_call: dict[str | None, float] = defaultdict(float)
    for stack, gain_ms in by_stack.items():
        by_call[stack.call] += gain_ms
    call = max(by_call, key=by_call.__getitem__)
    return max((stack for stack in by_stack if stack.call == call), key=by_stack.__getitem__)
