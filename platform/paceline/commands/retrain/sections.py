"""What `retrain` found, in words."""

from paceline.analysis.shape import Shape
from paceline.commands.compare import sections as comparing
from paceline.commands.retrain.trends import Restart, Way, Ways, resets, without_steps
from paceline.core.units import number
from paceline.probe.events import Round
from paceline.report.outcome import Outcome
from paceline.report.words import ratio
from paceline.storage.recording.recording import Recording
from paceline.study.arm import Arm


def explain_idle(recording: Recording) -> str:
    return (
        f"{without_steps(recording)} of the {len(recording.events(Round))} retrainings of "
        f"{recording.info.workload} in one process made no step. If it resumes from a checkpoint that it "
        "wrote itself, give it an argument that starts afresh."
    )


def verdict_on(way: Way, ways: Ways) -> str:
    found, worsens = ways[way].trend, ways[Way.ONE_PROCESS].trend.shape.worsens
    if found.shape == Shape.TOO_SHORT:
        return "Too few retrainings to show a trend."
    if way == Way.ONE_PROCESS and worsens:
        return f"Retraining gets slower: {found.slowdown:.1f}x by the last one."
    if way == Way.FRESH and worsens:
        return "A fresh process resets it." if resets(ways) else "A fresh process does not reset it."
    if way == Way.RESTARTED and worsens and not found.shape.worsens:
        return "Each restart brings the rate back."
    if found.shape == Shape.STEADY and way == Way.ONE_PROCESS and (found.slowdown or 0) >= 1.5:
        return f"Undecided: {found.slowdown:.1f}x slower at the end, which noise can do. Raise --times or --repeats."
    if found.shape == Shape.STEADY:
        return "No slowdown beyond this machine's noise."
    return "Slow retrainings come and go." if found.shape == Shape.INTERMITTENT else "It gets slower."


def _retraining_arm(arm: Arm) -> list[str]:
    if not arm.runs:
        return [f"{'FAILED':<13}{arm.name}: {arm.verdict}"]
    facts = [comparing.rate_of(arm)]
    if (trend := arm.trend_percent_per_100) is not None:
        facts.append(
            f"step time {trend.value:+,.0f}% per 100 retrainings (95%: {trend.low:+,.0f} to {trend.high:+,.0f})"
            + ", too few to tell" * (trend.low < -100 and trend.high > 100)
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
        return f"{job}: do not restart; {cost}, more than it saves."
    return f"{job}: restart every {advice.every}, for {number(advice.predicted_speedup)}x overall ({cost})."


def section(outcome: Outcome) -> list[str]:
    lines = [""]
    for arm in outcome.arms:
        lines += _retraining_arm(arm)
    if outcome.restarts:
        lines += [
            "",
            "The restart interval with the least total time:",
            *("  " + one for one in restart_advice(outcome)),
        ]
    return lines


def restart_advice(outcome: Outcome) -> list[str]:
    made = max((len(arm.curves[0]) for arm in outcome.arms if arm.curves), default=0)
    return [_restart(advice, projected=advice.retrainings > made) for advice in outcome.restarts]
