"""What sets the arms of a comparison apart: their phases, their slow runs, and what faster hardware could gain."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from paceline.analysis import statistics
from paceline.analysis.account import Account, account_of
from paceline.analysis.differences import Moved, moved
from paceline.analysis.headroom import Headroom, from_inspection, headroom
from paceline.analysis.measurement import Basis, Measurement, seconds_for
from paceline.analysis.scaling import scaling_of
from paceline.analysis.verdict import after_warm_up
from paceline.commands.compare.comparison import ArmPlan, Comparison
from paceline.core.policy import POLICY
from paceline.core.values import Interval
from paceline.probe.events import Inspected
from paceline.probe.stream import PHASES
from paceline.storage.recording.recording import Recording
from paceline.study.arm import Answer, Arm

_RUNS_FOR_AN_ACCOUNT = 6


def _mean_phases(runs: list[Measurement]) -> dict[str, float | None]:
    known = {phase: [spent for one in runs if (spent := one.phase_ms[phase]) is not None] for phase in PHASES}
    return {phase: float(np.mean(values)) if values else None for phase, values in known.items()}


def _explaining_phase(
    baseline: list[Measurement], runs: list[Measurement], basis: Basis, speedup: Interval
) -> tuple[str, float]:
    """The phase whose time for the same work changed most in the direction of the whole, and its share of that."""
    before, after = _mean_phases(baseline), _mean_phases(runs)
    sign = 1 if speedup.value > 1 else -1
    old, new = (seconds_for(side[0], basis) / seconds_for(side[0], Basis.STEPS) for side in (baseline, runs))
    changes = {p: sign * ((before[p] or 0) * old - (after[p] or 0) * new) for p in PHASES}
    phase = max(changes, key=lambda name: changes[name])
    return phase, changes[phase] / max(sum(max(0.0, change) for change in changes.values()), 1e-12)


def _slowness(runs: list[Measurement]) -> tuple[Interval, Interval | None]:
    """The shares of runs and of steps that are slow against the arm's own good pace."""
    limit = POLICY.stall * min(one.quantiles[20] for one in runs)
    lost = [one.quantiles[one.quantiles > limit].sum() / one.quantiles.sum() for one in runs]
    steps = statistics.mean_interval([float((one.quantiles > limit).mean()) for one in runs])
    bounded = steps and Interval(steps.value, max(0.0, steps.low), min(1.0, steps.high))
    return statistics.proportion(sum(share >= POLICY.costly_share for share in lost), len(runs)), bounded


def arm_of(comparison: Comparison, index: int) -> Arm:
    plan, runs = comparison.arms[index], list(comparison.runs[index].values())
    if not runs:
        return Arm(name=plan.name, runs=0, failed=comparison.failures(index))
    speedup, answer = (comparison.speedup(index), comparison.answer(index)) if index else (None, None)
    shape = Counter(one.shape for one in runs).most_common(1)[0][0]
    slowdowns = [one.slowdown for one in runs if one.shape == shape and one.slowdown is not None]
    phases = _mean_phases(runs)
    total = sum(filter(None, phases.values()))
    explained = None
    if speedup is not None and answer in (Answer.FASTER, Answer.SLOWER):
        explained = _explaining_phase(list(comparison.runs[0].values()), runs, comparison.basis(index), speedup)
    slow_runs, slow_steps = _slowness(runs)
    length = Counter(one.curve.shape[1] for one in runs).most_common(1)[0][0]
    curves = np.array([one.curve[:2] for one in runs if one.curve.shape[1] == length])
    rates = [rate for one in runs if (rate := one.rate if one.counted else one.guessed_rate)]
    bounds = [one.bound for one in runs if one.bound]
    guessed_batch = runs[0].guessed_rate and round(runs[0].guessed_rate * total / 1000)
    sides, sized = comparison.pairs(index), comparison.basis(index) in (Basis.SAMPLES, Basis.INPUTS)
    return Arm(
        name=plan.name,
        runs=len(runs),
        scaling=scaling_of(*sides, speedup) if speedup and sized and sides[0][0].ranks != runs[0].ranks else None,
        shape=shape,
        slowdown=float(np.median(slowdowns)) if slowdowns else None,
        rate=statistics.geometric_mean(rates) if len(rates) == len(runs) else None,
        step_ms=total,
        speedup=speedup,
        answer=answer,
        compared_by=comparison.basis(index) if speedup else None,
        failed=comparison.failures(index),
        settings=plan.settings,
        batch_size=runs[0].batch if runs[0].counted else guessed_batch,
        bound=max(bounds, key=bounds.count, default=None),
        phases={phase: None if spent is None else spent / total for phase, spent in phases.items()},
        explained_by=explained and explained[0],
        explained_share=explained and explained[1],
        slow_runs=slow_runs,
        slow_steps=slow_steps,
        step_curve=tuple(map(tuple, np.median(curves, axis=0).tolist())),
    )


def statements_that_moved(comparison: Comparison, arms: Sequence[Arm], runs: Path) -> list[Moved]:
    """For each other version of the program that is clearly faster or slower, in steps of equal work."""

    def accounts(side: list[Measurement]) -> list[Account]:
        recordings = [Recording(runs / one.run) for one in side[:_RUNS_FOR_AN_ACCOUNT]]
        return [account_of(one, after_warm_up(one.steps)) for one in recordings]

    found = []
    for index, arm in enumerate(arms):
        other_version = comparison.arms[index].program != comparison.arms[0].program
        if other_version and arm.answer in (Answer.FASTER, Answer.SLOWER) and arm.compared_by != Basis.WHOLE_RUNS:
            before, after = comparison.pairs(index)
            if 1 / POLICY.same_input < before[0].mean_work / after[0].mean_work < POLICY.same_input:
                found += moved(arm.name, accounts(before), accounts(after))
    return found


def headroom_of(comparison: Comparison) -> Headroom | None:
    def but_for(name: str, arm: ArmPlan) -> object:
        return arm.program, name != "device" and (arm.node, arm.card), arm.ranks, arm.settings.without(name)

    # The question is what lies beyond the best device there is.
    measured = [(arm, list(runs.values())) for arm, runs in zip(comparison.arms, comparison.runs, strict=True) if runs]
    rivals = [pair for pair in measured if but_for("device", pair[0]) == but_for("device", comparison.arms[0])]
    best = max(rivals, key=lambda pair: np.median([one.rate for one in pair[1]]))[0]
    sweep = [runs for arm, runs in measured if but_for("batch_size", arm) == but_for("batch_size", best)]
    events = comparison.pilot.events(Inspected) if comparison.pilot else []
    updates = [event.arithmetic.get("optimizer", 0.0) for event in events if event.arithmetic is not None]
    swept = headroom(sweep, 0, 1000 * float(np.median(updates)) if updates else 0.0)
    return swept or (from_inspection(comparison.pilot) if comparison.pilot else None)
