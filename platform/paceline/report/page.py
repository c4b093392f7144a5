"""A result as one HTML page, which needs no network and no other file."""

import math
from collections.abc import Mapping
from pathlib import Path

import jinja2

from paceline import __version__
from paceline.commands.compare import sections as comparing
from paceline.commands.diagnose import sections as diagnosing
from paceline.commands.fix import sections as fixing
from paceline.commands.retrain import sections as retraining
from paceline.commands.tune import sections as tuning
from paceline.core import units
from paceline.core.redaction import redact_source
from paceline.core.values import Interval, Location
from paceline.report import accounting, charts, jobs, terminal, words
from paceline.report.markdown import describe_environment
from paceline.report.outcome import Outcome
from paceline.rules.wording import context_of

_AROUND = 3
_MOST_TRIAL_ROWS = 200


def _source(shares: Mapping[Location, float], around: int = _AROUND) -> list[tuple[int | None, str, float]]:
    """Statements of one file with their shares; and with their neighbours, if the file still reads as it did."""
    try:
        lines = redact_source(Path(next(iter(shares)).file).read_text(errors="replace")).split("\n")
    except OSError:
        lines = []
    starts = {
        where: lines[where.line - 1].partition("#")[0].strip()[:40] for where in shares if 0 < where.line <= len(lines)
    }
    if not all(starts.get(where) and where.text.startswith(starts[where].rstrip("\\, ")) for where in shares):
        return sorted((where.line, where.text, share) for where, share in shares.items())
    found: list[tuple[int | None, str, float]] = []
    own = {where.line: share for where, share in shares.items()}
    numbers = sorted({n for line in own for n in range(max(1, line - around), min(len(lines), line + around) + 1)})
    for number in numbers:
        found += [(None, "...", 0.0)] if found and number - 1 not in numbers else []
        found.append((number, words.cut(lines[number - 1].rstrip(), 200), own.get(number, 0.0)))
    return found


def _annotated(outcome: Outcome) -> list[tuple[str, list[tuple[int | None, str, float]]]]:
    files = accounting.by_statement(outcome.account).values()
    shown = [{where: share for where, share in shares.items() if share >= 0.01} for shares in files]
    return [(str(next(iter(shares))).rpartition(":")[0], _source(shares, 2)) for shares in shown if shares]


def _gains(outcome: Outcome) -> dict[str, object] | None:
    """Intervals on one logarithmic scale, as percentages of its width."""
    named: list[tuple[str, Interval]] = [
        (arm.name, arm.speedup) for arm in outcome.arms if arm.speedup and arm.speedup.low > 0
    ]
    named += [
        (str(one.intervention.change), one.proof.speedup) for one in outcome.findings if one.intervention and one.proof
    ]
    named += [
        (one.patch.summary, one.speedup) for one in (outcome.fixed.changes if outcome.fixed else ()) if one.speedup
    ]
    if not named:
        return None
    low = math.log(min(0.8, *(max(one.low, one.value / 10) for _, one in named))) - 0.1
    high = math.log(max(1.5, *(min(one.high, one.value * 10) for _, one in named))) + 0.1

    def at(value: float) -> float:
        return round(100 * min(max((math.log(max(value, 1e-9)) - low) / (high - low), 0), 1), 2)

    rows = [
        {"name": name, "text": words.ratio(one), "low": at(one.low), "value": at(one.value), "high": at(one.high)}
        | {"kind": "faster" if one.low > 1 else "slower" if one.high < 1 else "unclear"}
        for name, one in named
    ]
    return {"one": at(1), "rows": rows}


def fill(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("paceline.report", "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    # A file name need not be valid UTF-8.
    return environment.get_template(template).render(values).encode(errors="replace").decode()


def render(outcome: Outcome, study: str) -> str:
    tuned = outcome.tuning
    return fill(
        "report.html",
        outcome=outcome,
        study=study,
        headline=terminal.headline(outcome),
        notes=[*terminal.closing(outcome), *terminal.notes(outcome)],
        gains=_gains(outcome),
        charts=[*charts.of_arms(outcome), *charts.of_trials(outcome), *charts.of_recording(outcome)],
        arms=comparing.arm_rows(outcome.arms) if outcome.arms else None,
        restarts=retraining.restart_advice(outcome),
        trials=tuning.trial_rows(tuned, _MOST_TRIAL_ROWS) if tuned and tuned.trials else None,
        tune_details=tuning.details(tuned) if tuned else [],
        footer=f"{describe_environment(outcome)}; Paceline {__version__}",
        findings=terminal.shown_findings(outcome),
        moved=comparing.moved_rows(outcome),
        fixing=fixing,
        jobs=jobs,
        source=_source,
        account=accounting.rows(outcome.account) if terminal.has_account(outcome) else None,
        account_lead=accounting.lead(outcome.account),
        annotated=_annotated(outcome),
        grown=terminal.grown_lines(outcome),
        what_next=terminal.what_next(outcome),
        units=units,
        diagnosing=diagnosing,
        context_of=context_of,
    )
