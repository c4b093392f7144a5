"""The report of `retrain`."""

from collections.abc import Sequence
from dataclasses import dataclass

from paceline.analysis.profile import LineTime
from paceline.analysis.shape import Shape
from paceline.commands.retrain.trends import Restart, Way, Ways, resets, without_steps
from paceline.core.serial import Json
from paceline.core.units import number
from paceline.core.values import Interval
from paceline.probe.events import Round
from paceline.report import arms, charts, growth
from paceline.report.overview import Overview, note_sections, notes_with_settings, study_report
from paceline.report.sections import Heading, Medium, Notes, Paragraph, Report, Section
from paceline.report.words import ratio
from paceline.storage.recording.recording import Recording
from paceline.study.arm import Arm

_LABEL_WIDTH = 13  # fits "INTERMITTENT" and a space
_SUSPICIOUS_SLOWDOWN = 1.5  # too large to call steady, even where noise could explain it
_UNINFORMATIVE_TREND_PERCENT = 100  # an interval that reaches beyond this both ways says nothing


@dataclass(frozen=True, kw_only=True)
class RetrainResult:
    """What a `retrain` concluded."""

    arms: Sequence[Arm]
    leading_arm: Arm  # the one that the verdict and the lines are about
    lines: Sequence[LineTime]
    restarts: Sequence[Restart]


def build_report(overview: Overview, result: RetrainResult) -> Report:
    leading = result.leading_arm
    body = [
        Notes([line for arm in result.arms for line in _arm_lines(arm)], media=Medium.TERMINAL),
        *arms.sections(result.arms, Medium.MARKDOWN | Medium.HTML),
        *charts.of_arms(result.arms),
        *_restart_sections(result),
        *charts.of_one_run(overview.recording, overview.verdict),
        *growth.sections(result.lines, overview.verdict),
        *note_sections(notes_with_settings(overview)),
    ]
    headline = [f"{overview.workload} ({leading.name}): {leading.verdict}"]
    return study_report(overview, headline, body, _fields(overview, result))


def _fields(overview: Overview, result: RetrainResult) -> Json:
    """The shape and the slowdown are across retrainings, as they are for the arms."""
    leading = result.leading_arm
    return {
        "shape": leading.shape,
        "slowdown": leading.slowdown,
        "onset_step": overview.verdict.onset_step if leading.shape and leading.shape.changes else None,
        "lines": growth.fields(result.lines, overview.verdict),
        "arms": [arms.fields(arm) for arm in result.arms],
        "restarts": result.restarts,
    }


def _arm_lines(arm: Arm) -> list[str]:
    if not arm.runs:
        return [f"{'FAILED':<{_LABEL_WIDTH}}{arm.name}: {arm.verdict}"]
    label, margin = (arm.shape or "").upper(), " " * _LABEL_WIDTH
    facts = [arms.rate_of(arm)]
    if arm.trend_percent_per_100 is not None:
        facts.append(_describe_trend(arm.trend_percent_per_100))
    lines = [f"{label:<{_LABEL_WIDTH}}{arm.name}: {arm.verdict}", margin + "; ".join(facts)]
    if arm.speedup is not None:
        lines.append(f"{margin}{ratio(arm.speedup)} the speed of one process, start-up aside")
    return lines


def _describe_trend(trend: Interval) -> str:
    text = f"step time {trend.value:+,.0f}% per 100 retrainings (95%: {trend.low:+,.0f} to {trend.high:+,.0f})"
    if trend.low < -_UNINFORMATIVE_TREND_PERCENT and trend.high > _UNINFORMATIVE_TREND_PERCENT:
        text += ", too few to tell"
    return text


def _restart_sections(result: RetrainResult) -> list[Section]:
    if not result.restarts:
        return []
    retrainings_made = max((len(arm.curves[0]) for arm in result.arms if arm.curves), default=0)
    advice = [_describe_restart(restart, retrainings_made) for restart in result.restarts]
    heading = Heading("The restart interval with the least total time")
    return [heading, *(Paragraph(text, indent=2, joined=True) for text in advice)]


def _describe_restart(restart: Restart, retrainings_made: int) -> str:
    job = f"{restart.retrainings:,} retrainings"
    if restart.workload:
        job = f"{restart.workload}, {job}"
    if restart.retrainings > retrainings_made:
        job += " (projected)"
    cost = f"a restart costs {number(restart.restart_seconds)} s"
    if restart.every is None:
        return f"{job}: do not restart; {cost}, more than it saves."
    return f"{job}: restart every {restart.every}, for {number(restart.predicted_speedup)}x overall ({cost})."


def verdict_on(way: Way, ways: Ways) -> str:
    """Say what one way of retraining shows, beside the others."""
    trend = ways[way].trend
    if trend.shape == Shape.TOO_SHORT:
        return "Too few retrainings to show a trend."
    if ways[Way.ONE_PROCESS].trend.shape.worsens:
        if way == Way.ONE_PROCESS:
            return f"Retraining gets slower: {trend.slowdown:.1f}x by the last one."
        if way == Way.FRESH:
            return "A fresh process resets it." if resets(ways) else "A fresh process does not reset it."
        if way == Way.RESTARTED and not trend.shape.worsens:
            return "Each restart brings the rate back."
    if trend.shape != Shape.STEADY:
        return "Slow retrainings come and go." if trend.shape == Shape.INTERMITTENT else "It gets slower."
    if way == Way.ONE_PROCESS and (trend.slowdown or 0) >= _SUSPICIOUS_SLOWDOWN:
        return f"Undecided: {trend.slowdown:.1f}x slower at the end, which noise can do. Raise --times or --repeats."
    return "No slowdown beyond this machine's noise."


def explain_idle(recording: Recording) -> str:
    """Explain retrainings that made no step."""
    return (
        f"{without_steps(recording)} of the {len(recording.events(Round))} retrainings of "
        f"{recording.info.workload} in one process made no step. If it resumes from a checkpoint that it "
        "wrote itself, give it an argument that starts afresh."
    )
