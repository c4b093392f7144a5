"""What `run` and `diagnose` found, in words."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from paceline.analysis.profile import unplaced_share
from paceline.analysis.shape import Shape
from paceline.commands.diagnose.plan import DiagnosePlan, NextBlock
from paceline.commands.diagnose.profiling import RoundProfiles
from paceline.core.policy import POLICY
from paceline.core.units import duration, ms, number
from paceline.probe.events import Limit
from paceline.report import hints, jobs
from paceline.report.words import listed, ratio, span
from paceline.rules.cause import all_causes
from paceline.rules.finding import Finding, FindingStatus
from paceline.storage.recording.info import Status
from paceline.storage.recording.recording import Recording
from paceline.storage.study import Study
from paceline.study.labels import Role

_UNPLACED_WORTH_SAYING = 0.2


def titles(causes: Sequence[str]) -> list[str]:
    return [all_causes()[name].title for name in causes]


def label(finding: Finding) -> str:
    return (
        "small gain"
        if finding.small_gain and finding.status == FindingStatus.SUSPECTED
        else finding.status.replace("_", " ")
    )


def doing(block: NextBlock) -> str:
    if block.role == Role.TRACE:
        return "tracing the GPU"
    if block.role == Role.SWAP:
        return "moving the ranks to other nodes"
    if block.role != Role.PROFILE:
        return f"testing for {', '.join(titles(block.causes))}" + " inside the slow process" * (
            block.role == Role.AB_SWITCH
        )
    return (
        "going to where it was slow"
        if block.switch_at
        else "looking for a second fault"
        if block.round
        else "recording it"
    )


def _experiment(finding: Finding) -> str:
    proof, intervention, verdict = finding.proof, finding.intervention, finding.evidence.verdict
    if proof is None or intervention is None:
        return ""
    speedup = proof.speedup
    if intervention.only_a_ceiling and speedup.low <= 1:
        return ""
    if intervention.only_a_ceiling:
        return (
            f"{intervention.label}, it has {ratio(speedup)} the speed: a measure of its cost, and no proof of a cause."
        )
    parts = [ratio(speedup).replace("x ", "x faster " if speedup.low > 1 else "x the speed ", 1)]
    parts += ["a small but certain gain"] if proof.small_gain else []
    symptom = verdict.shape if verdict.worsens else "stalling"
    if not proof.recurred:
        parts.append(f"but the {symptom} did not recur in the test")
    elif proof.early:
        parts.append(f"measured before the {symptom}, which has another cause")
    elif proof.cured is not None and proof.gains:
        share = f"{1 - proof.cured:.0%} of the {symptom} stays"
        parts.append(
            f"no {symptom}"
            if proof.cured >= POLICY.wholly_cured
            else share
            if proof.proves
            else f"but the {symptom} stays"
        )
    if intervention.edits and proof.window and proof.counts:
        parts.append(f"the same weights after {proof.window.steps:,} steps")
    elif proof.same_result is not None and (proof.gains or proof.small_gain):
        change = proof.loss_change or 0
        differs = f"the loss differs by {change:.0%}" if change < 10 else "a different loss"
        parts.append("same loss" if proof.same_result else differs)
    samples = "pairs of fresh runs" if proof.window else "pairs of blocks inside the slow process"
    text = f"{intervention.label}: {', '.join(parts)} ({proof.pairs} {samples})."
    if proof.window and proof.window.start > 1 and proof.gains:
        steps = f"steps {proof.window.start:,} to {proof.window.steps - 1:,}"
        text += f" In those, {steps} go from {ms(proof.step_ms)} to {ms(proof.step_ms / speedup.value)}."
    return text


def _projection(finding: Finding) -> str:
    if not finding.still_growing or finding.evidence.verdict.changes:
        return ""
    trend, steps = finding.evidence.trend, finding.evidence.verdict.steps
    if trend is None:
        return f"No slowdown shows in {steps:,} steps, but it keeps growing."
    return (
        f"Steps are {trend.rise:.0%} slower after {steps:,} of them. Projection, not a measurement: "
        f"in a straight line they take twice as long by step {trend.doubles_at_step:,}."
    )


def test_of(finding: Finding) -> str:
    """What the change did, or what would settle it."""
    parts = [_experiment(finding), _projection(finding)]
    if (
        finding.ceiling
        and finding.status == FindingStatus.LOCATED
        and not finding.evidence.worsens
        and not finding.proof
    ):
        parts.append(f"Without that time it would be at most {number(finding.ceiling)}x as fast.")
    if finding.refuted:
        parts.append("The update needs it: without it, the weights differ.")
    if finding.once_in and finding.hypothesis.share:
        parts.append(f"Only one of {finding.once_in} runs showed it.")
    if finding.after:
        parts.append(f"Measured once the training was rid of {' and '.join(titles(finding.after))}.")
    parts += [f"It could not be tested with {change}." for change in finding.untestable]
    if finding.budget_to_settle:
        aim = "tell whether it is more" if finding.small_gain else "settle it"
        parts.append(f"Too little of the budget was left to {aim}: try --budget {finding.budget_to_settle} or more.")
    return " ".join(filter(None, parts))


def evidence_of(finding: Finding) -> str:
    return f"{jobs.on_rank(finding.hypothesis)} {test_of(finding)}".strip()


def other_causes(reasons: Mapping[str, str | None]) -> tuple[list[str], list[str]]:
    """Those of which there is no sign, and those that could not be measured."""
    grouped: dict[str | None, list[str]] = defaultdict(list)
    for name, why in reasons.items():
        grouped[why] += titles([name])
    return grouped.pop(None, []), [f"{listed(names)} ({why})" for why, names in grouped.items()]


def unsettled_tests(suspects: Sequence[Finding]) -> list[str]:
    return [
        f"Tested for {titles([one.cause])[0]}: no gain seen ({span(one.proof.speedup)}), "
        "though that does not rule it out."
        for one in suspects
        if one.no_gain_seen and one.proof is not None
    ]


def on_diagnosis(plan: DiagnosePlan, budget: float, profiles: RoundProfiles) -> list[str]:
    assert profiles.evidence is not None
    verdict, recording, notes = profiles.evidence.verdict, profiles.evidence.recording, []
    if plan.earlier:
        notes.append("The shape and the suspects come from the earlier run.")
        notes += ["The script has changed since then, so its lines may have moved."] * plan.script_changed
        if plan.unlike:
            notes.append(
                f"The {listed(plan.unlike)} of that run and of these differ, so the tests may be of another workload."
            )
        at = int(verdict.numbers[verdict.slow.argmax()])
        seconds = float(recording.steps["done"].loc[at] - recording.info.clock)
        if verdict.changes and seconds >= budget / 2:
            notes.append(
                f"It takes {duration(seconds)} to get slow (step {at:,}); "
                f"--budget {_budget_for(seconds)} would reach that."
            )
        return notes
    shapes: list[Shape] = [profile.verdict.shape for profile in profiles.usable]
    if len({shape.changes for shape in shapes}) > 1:
        notes.append(f"Its {len(shapes)} recordings differ ({', '.join(shapes)}); the machine may be the reason.")
    if recording.stopped_by == Limit.TIME or recording.info.status == Status.OUT_OF_TIME:
        seconds = float(recording.steps["seconds"].sum())
        notes.append(f"The budget covered its first {verdict.steps:,} steps ({duration(seconds)}), not all of it.")
        if not verdict.changes:
            notes[-1] += (
                f" If it slows down later, --budget {_budget_for(10 * seconds)} looks ten times as far, or to its end; "
                "or record it with `paceline run`, and give that to --from."
            )
    return notes


def _budget_for(seconds: float) -> int:
    return math.ceil((2 * seconds + 30) / 60) * 60


def on_real_run(study: Study, recording: Recording, suspects: Sequence[Finding]) -> list[str]:
    info, notes = recording.info, []
    if info.status == Status.RUNNING:
        state = "It is still running" if study.in_progress() else "Its end was not seen, as Paceline's watcher died"
        notes.append(f"{state}; this covers what has been recorded.")
    elif not recording.finished:
        how = "was interrupted" if info.status == Status.INTERRUPTED and info.exit_code is not None else info.reason
        notes.append(f"It {how}" + ("; this covers the steps until then." if recording.step_count else "."))
    elif recording.stopped_by:
        notes.append(f"It was cut short by {'--steps' if recording.stopped_by == Limit.STEPS else '--budget'}.")
    command = hints.on_workload("diagnose", study, "--from", study.name)
    command = command or f"paceline.diagnose({info.workload}, from_run={str(study.folder)!r})"
    if any(one.hypothesis.interventions and not one.is_withdrawn for one in suspects):
        notes.append(f"`{command}` tests these suspects.{hints.about_secrets(study)}")
    elif (share := unplaced_share(recording)) >= _UNPLACED_WORTH_SAYING:
        notes.append(
            f"{share:.0%} of the time is in stretches of Python too short for `run` to tell their lines. "
            f"`{command}` can.{hints.about_secrets(study)}"
        )
    return notes
