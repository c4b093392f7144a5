"""Where the time goes by user line, and which lines differ between slow and fast steps."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from paceline.analysis.device_profile import Spent as Spent
from paceline.analysis.device_profile import is_on_device_clock, spent_on_device_clock
from paceline.analysis.owners import Owners
from paceline.analysis.shape import Floats, Mask
from paceline.analysis.tracing import misplaced
from paceline.core.values import Location
from paceline.probe.stream import BACKWARD, EVALUATION, PHASES, UNPLACED
from paceline.storage.recording.profile import Place, Stack
from paceline.storage.recording.recording import Recording

_ORDINARY = 3  # times the median step, at most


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


def _samples(recording: Recording) -> tuple[pd.DataFrame, list[Stack]]:
    """Stack samples, less those taken during occasional evaluation."""
    samples, stacks = recording.profile
    if samples.empty or not recording.evaluates_occasionally:
        return samples, stacks
    evaluating = np.array([stack.phase == EVALUATION for stack in stacks])[samples["stack"]]
    until = samples[evaluating].groupby("step")["time"].max()
    return samples[~(samples["time"] <= samples["step"].map(until))], stacks


def unplaced_share(recording: Recording) -> float:
    """Of the sampled time, the share whose line is not known. 0 where there are too few samples to tell."""
    samples, stacks = recording.profile
    unplaced = samples["stack"].isin([number for number, stack in enumerate(stacks) if stack.call == UNPLACED])
    return float(samples["weight"][unplaced].sum() / samples["weight"].sum()) if unplaced.sum() >= 10 else 0.0


def spent_by_stack(recording: Recording, seconds: Floats, among: Mask, *, with_evaluation: bool = False) -> list[Spent]:
    """Samples give the shares; the steps' own clock gives the total."""
    samples, stacks = recording.profile if with_evaluation else _samples(recording)

    def on_device(steps: Mask) -> list[Spent]:
        is_main = np.array([stack.place == Place.MAIN for stack in stacks], bool)[samples["stack"]]
        evaluates = with_evaluation or not recording.evaluates_occasionally
        own = samples[is_main & steps[samples["step"]]]
        main = spent_on_device_clock(recording, steps, own, with_evaluation=evaluates)
        scale = 1000 * seconds[steps].mean() / sum(entry.ms for entry in main)
        elsewhere = [entry for entry in sampled_in(steps) if entry.stack.place != Place.MAIN]
        return [replace(entry, ms=entry.ms * scale) for entry in main] + elsewhere

    def within(steps: Mask) -> list[Spent]:
        return on_device(steps) if is_on_device_clock(recording, steps) else sampled_in(steps)

    def sampled_in(steps: Mask) -> list[Spent]:
        side = samples[steps[samples["step"]]].groupby("stack")["weight"].agg(["sum", "count"])
        main = sum(weight for index, weight in side["sum"].items() if stacks[index].place == Place.MAIN)
        scales = {Place.MAIN: 1000 * seconds[steps].mean() / main} if main else {Place.MAIN: 0.0}
        return [
            Spent(stacks[index], float(weight * scales.get(stacks[index].place, 1000 / steps.sum())), count)
            for index, weight, count in side.itertuples()
        ]

    # Traced steps speak only for ordinary ones. A rare statement is missing from them, and yet is no mistake.
    sampled: Counter[Location] = Counter()
    ordinary = among & (seconds <= _ORDINARY * np.median(seconds[among]))
    for one in (one for one in within(ordinary) if one.stack.lines and one.stack.place == Place.MAIN):
        sampled[one.stack.lines[-1]] += one.ms  # type: ignore[assignment]
    moves = misplaced(recording, ordinary, sampled)

    def moved(stack: Stack) -> Stack:
        # Kernels are not sampled; and on a GPU a hook of the backward pass runs in a thread that is not traced.
        exempt = stack.on_device or (stack.phase == BACKWARD and "gpu_busy" in recording.steps)
        owner = moves.get(stack.lines[-1]) if stack.lines and stack.place == Place.MAIN and not exempt else None
        return replace(stack, lines=(*stack.lines[:-1], owner), call=None, leaf=None) if owner else stack

    return [replace(one, stack=moved(one.stack)) for one in within(among)]


def line_times(recording: Recording, seconds: Floats, slow: Mask, fast: Mask | None = None) -> list[LineTime]:
    """Lines by the time they gained from the `fast` steps to the `slow`; or by their time in `slow`."""
    sides = []
    for mask in (slow, np.zeros_like(slow) if fast is None else fast):
        spent, owners = spent_by_stack(recording, seconds, mask) if mask.any() else [], Owners(recording, mask)
        by_line: dict[tuple[Location, Place], list[tuple[Stack, float, float]]] = defaultdict(list)
        for one in spent:
            for stack, share in owners.of(one.stack):
                if stack.lines:
                    by_line[stack.lines[-1], stack.place].append((stack, one.ms * share, one.samples * share))
        count = sum(one.samples for one in spent if one.stack.place == Place.MAIN)
        sides.append((by_line, 1000 * seconds[mask].mean() if mask.any() else 0.0, count))
    (after, slow_step_ms, _), (before, fast_step_ms, fast_count) = sides

    found, rest_growth = [], {} if fast is None else _growth_outside_each_phase(recording.steps, slow, fast)
    for (line, place), entries in after.items():
        earlier = before.get((line, place), [])
        slow_ms, count = sum(e[1] for e in entries), sum(e[2] for e in entries)
        fast_ms, earlier_count = sum(e[1] for e in earlier), sum(e[2] for e in earlier)
        # A line unseen among few fast samples may still have held a sample's worth of their time.
        fast_error = (fast_ms + fast_step_ms / (fast_count + 1)) / math.sqrt(earlier_count + 1)
        error = math.hypot(slow_ms * math.sqrt(max(0.05, 1 - slow_ms / slow_step_ms) / max(count, 1e-9)), fast_error)
        gains: Counter[Stack] = Counter()
        for sign, side_entries in ((1, entries), (-1, earlier)):
            for stack, ms, _ in side_entries:
                gains[stack] += sign * ms  # type: ignore[assignment]
        top = _representative(gains)
        phase = PHASES[top.phase] if top.phase >= 0 else None
        found.append(
            LineTime(
                where=line,
                place=place,
                phase=phase,
                call=top.call,
                leaf=top.leaf,
                callers=top.lines[:-1],
                fast_ms=fast_ms,
                slow_ms=slow_ms,
                samples=round(count),
                share=(slow_ms - fast_ms) / slow_step_ms,
                sure=count >= 3 and slow_ms - fast_ms > 2 * error,
                rest_growth=rest_growth.get(phase),
                on_device=top.on_device,
            )
        )
    return sorted(found, key=lambda entry: -entry.share)


def _growth_outside_each_phase(steps: pd.DataFrame, slow: Mask, fast: Mask) -> dict[str | None, float]:
    after, before = (steps.loc[mask, list(PHASES)].median().fillna(0) for mask in (slow, fast))
    outside = {phase: (after.drop(phase).sum(), before.drop(phase).sum()) for phase in PHASES}
    return {phase: float(later / earlier) for phase, (later, earlier) in outside.items() if earlier > 0}


def _representative(gains: Counter[Stack]) -> Stack:
    """The stack that gained most, under the library call that gained most."""
    by_call: Counter[str | None] = Counter()
    for stack, gain in gains.items():
        by_call[stack.call] += gain
    call = by_call.most_common(1)[0][0]
    return next(stack for stack, _ in gains.most_common() if stack.call == call)
