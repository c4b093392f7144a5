"""A result as plain text: the verdict first."""

from __future__ import annotations

from paceline import settings
from paceline.analysis.profile import LineTime
from paceline.analysis.shape import FEWEST_STEPS
from paceline.analysis.verdict import Verdict
from paceline.outcome import Arm, Outcome, Restart
from paceline.report.words import ms, number, printable, ratio

NO_STEPS = (
    "No training steps were seen in {}: it made no backward pass and no optimizer update. "
    "If it trains some other way, call paceline.step(samples=n) at the end of each step."
)
_PHASE_NAMES = {"data": "data wait"}
_PLACES = {"main": "", "worker": " (in a loader worker)", "thread": " (in another thread)"}


def describe_shape(name: str, verdict: Verdict) -> str:
    if not verdict.steps:
        return NO_STEPS.format(name)
    if verdict.shape == "too_short":
        steps = f"{verdict.steps} step" + "s" * (verdict.steps != 1)
        return f"{name} made {steps}; a shape needs {FEWEST_STEPS} after the warm-up."
    if verdict.shape == "steady":
        return f"{name} is steady: {ms(verdict.step_ms or 0)} a step."
    fast, slow, size = ms(verdict.fast_ms or 0), ms(verdict.slow_ms or 0), f"{number(verdict.slowdown or 0)}x"
    onset, lost = f"step {verdict.onset_step:,}", f"{verdict.lost_share:.0%} of the time"
    return {
        "decay": f"{name} slows down (decay) from {onset} on: {fast} a step at first, {slow} at the end ({size}).",
        "cliff": f"{name} falls off a cliff at {onset}: {fast} a step before, {slow} after ({size}).",
        "spikes": (
            f"{name} has spikes from {onset} on: {int(verdict.slow.sum()):,} stalls of {slow} among steps of "
            f"{fast} ({size}) cost {lost}."
        ),
        "intermittent": (
            f"{name} is intermittent from {onset} on: stretches of {slow} a step against {fast} ({size}) cost {lost}."
        ),
    }[verdict.shape]


def _summary(verdict: Verdict) -> list[str]:
    if not verdict.steps:
        return []
    facts = [f"{verdict.steps:,} steps" + (f" in {verdict.trainings:,} trainings" * (verdict.trainings > 1))]
    if verdict.step_ms is not None:
        facts.append(f"median {ms(verdict.step_ms)}")
    facts.append(f"{number(verdict.rate)} samples/s" if verdict.rate else "samples not seen")
    if verdict.bound:
        facts.append(f"{verdict.bound}-bound")
    shares = [
        f"{_PHASE_NAMES.get(phase, phase)} {share:.0%}"
        for phase, share in verdict.phases.items()
        if share is not None and share >= 0.005
    ]
    lines = [f"That is more work, not a fault: {verdict.more_work}."] if verdict.more_work else []
    lines += [", ".join(facts) + ".", f"Time: {', '.join(shares)}."]
    if verdict.phase_growth_ms:
        total = sum(verdict.phase_growth_ms.values())
        grown = sorted(verdict.phase_growth_ms.items(), key=lambda pair: -pair[1])
        parts = [f"{_PHASE_NAMES.get(phase, phase)} +{ms(extra)}" for phase, extra in grown if extra >= 0.1 * total]
        lines.append(f"A slow step's extra time: {', '.join(parts)}.")
    return lines


def _lines(entries: tuple[LineTime, ...], *, compared: bool) -> list[str]:
    if not entries:
        return []
    rows = []
    for entry in entries:
        cost = f"{number(entry.fast_ms)} -> {ms(entry.slow_ms)}" if compared else f"{entry.share:.0%}"
        rows.append([str(entry.where), cost, entry.where.text[:70] + _PLACES[entry.place]])
    title = "Lines whose time per step grew:" if compared else "Lines that take the most time:"
    return ["", title, *("  " + line for line in table(rows))]


def table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _retraining_arm(arm: Arm) -> list[str]:
    facts = [f"{number(arm.rate)} samples/s" if arm.rate else f"{ms(arm.step_ms or 0)} a step"]
    if (trend := arm.trend_percent_per_100) is not None:
        facts.append(
            f"step time {trend.value:+,.0f}% per 100 retrainings (95%: {trend.low:+,.0f} to {trend.high:+,.0f})"
        )
    lines = [f"{(arm.shape or '').upper():<13}{arm.name}: {arm.verdict}", " " * 13 + "; ".join(facts)]
    if arm.speedup is not None:
        lines.append(" " * 13 + f"{ratio(arm.speedup)} the speed of one process, start-up aside")
    return lines


def _restart(advice: Restart, *, projected: bool) -> str:
    job = f"{advice.workload + ', ' if advice.workload else ''}{advice.retrainings:,} retrainings"
    job += " (projected)" * projected
    cost = f"a restart costs {number(advice.restart_seconds)} s"
    if advice.every is None:
        return f"  {job}: do not restart; {cost}, more than it saves."
    return f"  {job}: restart every {advice.every}, for {number(advice.predicted_speedup)}x overall ({cost})."


def _retraining(outcome: Outcome) -> list[str]:
    worst = next(arm for arm in outcome.arms if arm.name == outcome.headline)
    lines = [f"{outcome.workload} ({worst.name}): {worst.verdict}", ""]
    for arm in outcome.arms:
        lines += _retraining_arm(arm)
    if outcome.restarts:
        lines += ["", "The restart interval with the least total time:"]
        run = len(worst.curves[0])
        lines += [_restart(advice, projected=advice.retrainings > run) for advice in outcome.restarts]
    return lines


def render(outcome: Outcome) -> str:
    verdict = outcome.verdict
    assert verdict is not None
    if outcome.command == "retrain":
        lines = _retraining(outcome)
    elif not verdict.steps and outcome.failed:
        lines = [f"{outcome.workload} ended before its first training step."]
    else:
        lines = [describe_shape(outcome.workload, verdict), *_summary(verdict)]
    lines += _lines(outcome.lines, compared=verdict.changes)
    notes = list(outcome.notes)
    if outcome.asked and outcome.in_effect:
        notes.insert(0, f"In effect: {settings.show(outcome.in_effect)}.")
    return printable("\n".join([*lines, *([""] if notes else []), *notes]))
