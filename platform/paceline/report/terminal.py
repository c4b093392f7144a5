"""A result as plain text: the verdict first."""

from collections.abc import Sequence

from paceline.analysis.account import Account
from paceline.analysis.profile import LineTime
from paceline.analysis.shape import Shape
from paceline.analysis.verdict import MoreWork, Verdict
from paceline.commands.compare import sections as comparing
from paceline.commands.diagnose import sections as diagnosing
from paceline.commands.fix import sections as fixing
from paceline.commands.fix.result import FixResult
from paceline.commands.retrain import sections as retraining
from paceline.commands.tune import sections as tuning
from paceline.core.policy import POLICY
from paceline.core.units import ms, number
from paceline.report import accounting, gpu, jobs, plain
from paceline.report.notes import NO_STEPS
from paceline.report.outcome import Outcome, PatchFile
from paceline.report.words import counted, cut, listed, phase_name, printable, span, table
from paceline.rules.finding import Finding, FindingStatus
from paceline.rules.hypothesis import Hypothesis
from paceline.storage.recording.profile import Place

_INDENT, _DIFF_LINES = 11, 80
_PLACES = {Place.MAIN: "", Place.WORKER: " (in a loader worker)", Place.THREAD: " (in another thread)"}
_MORE_WORK = {
    "samples": "the batch grows from {0:,.0f} to {1:,.0f} samples",
    "elements": "the model's input grows from {0:,.0f} to {1:,.0f} numbers a step",
    "parameters": "the model grows from {0:,.0f} to {1:,.0f} parameters",
    "updates": "the slow steps make more optimizer updates ({1:.0f} against {0:.0f})",
}


def describe_more_work(more: MoreWork) -> str:
    return _MORE_WORK[more.of].format(more.before, more.after)


def describe_shape(name: str, verdict: Verdict) -> str:
    if not verdict.steps:
        return NO_STEPS.format(name)
    if verdict.shape == Shape.TOO_SHORT:
        return f"{name} made {counted(verdict.steps, 'step')}; a shape needs {POLICY.fewest_steps} after the warm-up."
    if verdict.shape == Shape.STEADY:
        return f"{name} is steady: {ms(verdict.step_ms or 0)} a step."
    fast, slow, size = ms(verdict.fast_ms or 0), ms(verdict.slow_ms or 0), f"{number(verdict.slowdown or 0)}x"
    onset, lost = f"step {verdict.onset_step:,}", f"{verdict.lost_share:.0%} of the time"
    last = verdict.numbers[verdict.slow]
    return {
        "decay": (
            f"{name} slows down (decay) from {onset} on: {fast} a step at first, "
            f"{slow} in steps {last[0]:,} to {last[-1]:,} ({size})."
        ),
        "cliff": f"{name} falls off a cliff at {onset}: {fast} a step before, {slow} after ({size}).",
        "spikes": (
            f"{name} has spikes from {onset} on: {int(verdict.slow.sum()):,} stalls of {slow} among steps of "
            f"{fast} ({size}) cost {lost}."
        ),
        "intermittent": (
            f"{name} is intermittent from {onset} on: stretches of {slow} a step against {fast} ({size}) cost {lost}."
        ),
    }[verdict.shape]


def summary(verdict: Verdict, account: Account) -> list[str]:
    if not verdict.steps:
        return []
    facts = [f"{verdict.steps:,} steps" + (f" in {verdict.trainings:,} trainings" * (verdict.trainings > 1))]
    if verdict.step_ms is not None:
        facts.append(f"median {ms(verdict.step_ms)}")
    facts.append(f"{number(verdict.rate)} samples/s" if verdict.rate else "samples not known")
    if account.bound:
        facts.append(f"{account.bound}-bound")
    names = {"evaluation": "forward without gradients"} if account.mostly_infers else {}
    shares = [
        f"{phase_name(names.get(phase, phase))} {share:.0%}"
        for phase, share in verdict.phases.items()
        if share is not None and share >= 0.005
    ]
    lines = [f"That is more work, not a fault: {describe_more_work(verdict.more_work)}."] if verdict.more_work else []
    lines += [", ".join(facts) + ".", f"Time: {', '.join(shares)}."]
    if verdict.phase_growth_ms:
        total = sum(verdict.phase_growth_ms.values())
        grown = sorted(verdict.phase_growth_ms.items(), key=lambda pair: -pair[1])
        parts = [
            f"{phase_name(names.get(phase, phase))} +{ms(extra)}" for phase, extra in grown if extra >= 0.1 * total
        ]
        lines.append(f"A slow step's extra time: {', '.join(parts)}.")
    return lines


def _grown(entries: Sequence[LineTime]) -> list[str]:
    if not entries:
        return []
    rows = [
        [str(one.where), f"{number(one.fast_ms)} -> {ms(one.slow_ms)}", cut(one.where.text, 70) + _PLACES[one.place]]
        for one in entries
    ]
    return ["", "Lines whose time per step grew:", *("  " + line for line in table(rows))]


def shown_findings(outcome: Outcome) -> Sequence[Finding]:
    return outcome.findings if outcome.fixed is None else outcome.fixed.remaining


def _patch(patch: PatchFile | None) -> list[str]:
    if patch is None:
        return []
    lines = str(patch.diff).expandtabs(4).splitlines()
    more = [f"... and {len(lines) - _DIFF_LINES:,} more lines"] * (len(lines) > _DIFF_LINES)
    return ["", *("  " + line for line in (*lines[:_DIFF_LINES], *more)), "", f"Apply it:  {patch.apply_with}"]


def _fixed(fixed: FixResult, patch: PatchFile | None) -> list[str]:
    lines = []
    for one in fixed.changes:
        lines += ["", f"{'PROVEN':<{_INDENT}}{fixing.title_of(one)}", *wrapped(fixing.about(one), _INDENT)]
    lines += _patch(patch) + ["", "Tried, and left out:"] * bool(fixed.left_out)
    for left in fixed.left_out:
        first, *rest = wrapped(f"{fixing.title_of(left.test)}: {fixing.why_left_out(left)}.", 4)
        lines += [first[2:], *rest]
    return lines + ["", "What is left after the patch:"] * bool(patch and fixed.remaining)


def _findings(outcome: Outcome) -> list[str]:
    lines = []
    for finding in shown_findings(outcome):
        label = diagnosing.label(finding)
        if finding.status == FindingStatus.RULED_OUT and finding.proof is not None:
            title = f"{diagnosing.titles([finding.cause])[0]} ({span(finding.proof.speedup)})"
            lines += ["", f"{label.upper():<{_INDENT}}{title}"]
        else:
            lines += finding_lines(label, finding.hypothesis, diagnosing.test_of(finding), finding.fix)
    return lines


def finding_lines(label: str, hypothesis: Hypothesis, test: str, fix: str) -> list[str]:
    lines = wrapped(jobs.on_rank(hypothesis), _INDENT)
    if (where := hypothesis.where) is not None:
        lines.append(cut(f"{' ' * _INDENT}{where}  {where.text}", plain.WIDTH))
    lines += [*wrapped(test, _INDENT), *wrapped(f"Fix: {fix}", _INDENT)]
    return ["", f"{label.upper():<{_INDENT}}{lines[0].lstrip()}", *lines[1:]]


def wrapped(text: str, indent: int = 0) -> list[str]:
    space = " " * indent
    return plain.wrapped(text, space)


def headline(outcome: Outcome) -> list[str]:
    """The verdict, and the sentences that go with it."""
    verdict = outcome.verdict
    if outcome.headline is not None:
        return [f"{outcome.workload} ({outcome.headline.name}): {outcome.headline.verdict}"]
    if outcome.command == "compare":
        return comparing.headline(outcome)
    if outcome.fixed is not None:
        return fixing.headline(outcome, outcome.fixed)
    if outcome.tuning is not None:
        return tuning.headline(outcome, outcome.tuning)
    if not verdict.steps and outcome.recording.info.trouble:
        return [f"No step of {outcome.workload} was recorded."]
    if not verdict.steps and outcome.runs.failed:
        return [f"{outcome.workload} ended before its first training step."]
    first = describe_shape(outcome.workload, verdict)
    if outcome.command == "diagnose" and verdict.shape != Shape.TOO_SHORT:
        first += f" {accounting.with_no_finding(outcome.account)}" * (_is_clear(outcome) and not verdict.more_work)
    job = outcome.job
    return [*jobs.stragglers(job), first, *summary(verdict, outcome.account), *jobs.summary(job), *gpu.lines(outcome)]


def _is_clear(outcome: Outcome) -> bool:
    return all(finding.status == FindingStatus.RULED_OUT for finding in outcome.findings)


def grown_lines(outcome: Outcome) -> list[LineTime]:
    """Those that gained on the rest: where everything slows alike, or the work itself grows, none did."""
    verdict = outcome.verdict
    lines = outcome.lines if verdict.changes and not verdict.more_work else ()
    return [line for line in lines if line.slow_ms >= POLICY.concentrated * line.fast_ms]


def has_account(outcome: Outcome) -> bool:
    return outcome.command in ("run", "diagnose", "fix") and bool(outcome.account.rows)


def what_next(outcome: Outcome) -> list[str]:
    if outcome.fixed is not None and (outcome.fixed.remaining or outcome.patch):
        return list(filter(None, [fixing.on_remaining(outcome.fixed)]))
    wanted = outcome.command in ("diagnose", "fix") and not any(one.is_measured for one in outcome.findings)
    return accounting.what_next(outcome.account, outcome.tune_with) if wanted and outcome.account.rows else []


def closing(outcome: Outcome) -> list[str]:
    """What a diagnosis saw no sign of, and what it could not see."""
    if outcome.command != "diagnose":
        return []
    clear, unseen = diagnosing.other_causes(outcome.other_causes)
    lines = [f"No sign of {listed(clear, 'or')}."] if clear else []
    return lines + ([f"Not measured: {', '.join(unseen)}."] if unseen else [])


def notes(outcome: Outcome) -> list[str]:
    shown = outcome.asked and outcome.recording.effect and outcome.command in ("run", "retrain", "diagnose")
    return [*([f"In effect: {outcome.recording.effect}."] if shown else []), *outcome.notes]


def render(outcome: Outcome) -> str:
    lines = headline(outcome)
    if outcome.command == "retrain":
        lines += retraining.section(outcome)
    elif outcome.command == "compare":
        lines += ["", *table(comparing.arm_rows(outcome.arms))]
        lines += (
            ["", "Statements whose time changed:", *("  " + one for one in table(rows))]
            if (rows := comparing.moved_rows(outcome, 60))
            else []
        )
    elif outcome.tuning is not None:
        lines += _patch(outcome.patch) + tuning.section(outcome.tuning, outcome.patch)
    elif has_account(outcome):
        lines += ["", *accounting.lines(outcome.account)]
    lines += (_fixed(outcome.fixed, outcome.patch) if outcome.fixed else []) + _findings(outcome)
    if outcome.command not in ("diagnose", "fix") or not any(one.is_measured for one in outcome.findings):
        lines += _grown(grown_lines(outcome))
    if advice := what_next(outcome):
        lines += ["", *(line for one in advice for line in ([one] if "`" in one else wrapped(one)))]
    last = [*wrapped(" ".join(closing(outcome))), *notes(outcome)]
    return printable("\n".join([*lines, *([""] if last else []), *last]))
