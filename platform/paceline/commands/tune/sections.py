"""What `tune` found, in words and tables."""

import math

from paceline.commands.compare.sections import rate_of, shape_of
from paceline.commands.tune.trials import Constraint, State, Trial, Trials
from paceline.core.change import Change
from paceline.core.policy import POLICY
from paceline.core.units import number, size
from paceline.core.workload.program import ProgramKind
from paceline.report import hints
from paceline.report.outcome import Outcome, PatchFile, Tuning
from paceline.report.words import listed, ratio, table
from paceline.storage.study import Study

_SHOWN_TRIALS = 8


def reason_for(trial: Trial) -> str | None:
    """Why it is not complete."""
    if trial.state in (State.PRUNED, State.FAILED):
        return trial.failure or ("it could no longer beat the best" if trial.rate else "too slow to finish a step")
    broken = {name: value for name, (value, excess) in trial.constraints.items() if excess > 0}
    reasons = []
    if (gap := broken.get(Constraint.LOSS)) is not None:
        reasons.append("its loss is not a number" if gap == math.inf else f"its loss is {gap:.3g} higher")
    elif Constraint.SAME_RESULT in broken:
        reasons.append("it changes the loss (--same-result)")
    reasons += [f"it does {broken[Constraint.WORK]:.0%} of the work"] if Constraint.WORK in broken else []
    reasons += [f"it used {size(broken[Constraint.MEMORY])}"] if Constraint.MEMORY in broken else []
    return " and ".join(reasons) or None


def on_tuning(study: Study, trials: Trials, tuning: Tuning) -> list[str]:
    notes, look = [], trials.profile
    if look.cut:
        notes.append(f"Trials cover its first {look.steps:,} steps. If it slows down later, give --steps beyond that.")
    if tuning.search.space and len(tuning.trials) < trials.plan.trials:
        why = "every point was tried" if tuning.exhausted else f"{hints.more_budget(study)} goes on"
        notes.append(f"It made {len(tuning.trials)} of the {trials.plan.trials} trials; {why}.")
    notes += tuning.refused_trials
    notes += [about.strip()] if tuning.best and (about := hints.about_secrets(study)) else []
    if not look.info.placeholders and study.plan.workloads[0].kind != ProgramKind.FUNCTION:
        notes.append(
            "The script's own flags can be searched too: write --accumulate {accumulate} among its arguments, "
            "and accumulate = [1, 4] in a --space file."
        )
    if not look.counted:
        notes.append("Its samples are not known, so trials are ranked by steps a second, or by their whole time.")
    return notes


def headline(outcome: Outcome, tuning: Tuning) -> list[str]:
    if tuning.best and tuning.speedup is not None:
        before, after = outcome.arms
        gain = ratio(tuning.speedup).replace("x ", "x faster ", 1)
        lines = [
            f"{outcome.workload} is {gain} with {tuning.best}.",
            f"Confirmed on {tuning.pairs} fresh pairs of runs: {rate_of(before)} ({shape_of(before)}) as it is, "
            f"{rate_of(after)} ({shape_of(after)}) tuned, both as sustained to the end.",
        ]
        if marked := [name for name in tuning.best if name in tuning.changes_arithmetic]:
            lines.append(
                f"The loss is the same with {listed(marked)}; what else the script's own flags change cannot be seen."
                if tuning.same_result
                else f"May change the arithmetic: {listed(marked)}. --same-result rules such changes out."
            )
        if outcome.patch is not None:
            lines.append(f"Written as a patch, it gave {ratio(outcome.patch.speedup)} in the same rounds.")
        return lines
    if not tuning.search.space:
        return [f"No setting applies to {outcome.workload} here, so nothing is recommended."]
    if not any(trial.change for trial in tuning.trials):
        return [f"The study ended before any setting was tried on {outcome.workload}, so nothing is recommended."]
    lines = [f"Nothing beats {outcome.workload} as it is, so nothing is recommended."]
    if tuning.speedup is not None:
        if tuning.speedup.low > 1:
            lines = [f"Nothing speeds {outcome.workload} up by enough to count on, so nothing is recommended."]
        elif tuning.speedup.value >= POLICY.proving_gain:
            lines = ["The study ended before it could tell the best trial from noise, so nothing is recommended."]
        lines.append(f"The best trial, {tuning.candidate}, gave {ratio(tuning.speedup)} on fresh runs.")
    elif tuning.candidate:
        lines = [f"The study ended before {tuning.candidate} was confirmed, so nothing is recommended."]
    return lines


def details(tuning: Tuning) -> list[str]:
    lines = []
    if mattered := [f"{name} {share:.0%}" for name, share in tuning.importance.items() if share >= 0.05]:
        lines.append(f"What mattered: {', '.join(mattered)} of the differences between trials.")
    if tuning.trials and tuning.loss_margin is not None:
        share = tuning.loss_tolerance  # which means little where the loss ends near zero
        margin = f"{share:.0%}" if share is not None and share < 1 else f"{tuning.loss_margin:.2g}"
        lines.append(f"A trial's loss had to be within {margin} of the script's after the same samples.")
    elif tuning.trials:
        lines.append("No loss was seen, so the trials' losses were not checked.")
    return lines + [f"Left out: {name}, since {why}." for name, why in tuning.search.left_out.items()]


def trial_rows(tuning: Tuning, most: int = _SHOWN_TRIALS) -> list[list[str]]:
    rows = [["trial", "one run", "settings", ""]]
    for trial in sorted(tuning.trials, key=lambda one: -one.speedup)[:most]:
        marked = {name + "*" * (name in tuning.changes_arithmetic): value for name, value in trial.change.items()}
        state = "" if trial.state == State.COMPLETE else f"{trial.state}: {reason_for(trial)}"
        gain = f"{number(trial.speedup)}x" if trial.speedup else "-"
        rows.append([str(trial.number), gain, str(Change(marked)), state[:90]])
    return rows


def section(tuning: Tuning, patch: PatchFile | None) -> list[str]:
    lines = ["", "In your own code:", *(f"  {line}" for line in tuning.code)] if tuning.best and not patch else []
    lines += ["Or with no edit:", f"  {tuning.apply_with}"] if tuning.apply_with else []
    if tuning.trials:
        marks = " (* changes the arithmetic)" if tuning.changes_arithmetic else ""
        lines += [
            "",
            f"The fastest of {len(tuning.trials)} trials, against the median of the script's own runs{marks}:",
        ]
        lines += ["  " + row for row in table(trial_rows(tuning))]
    return [*lines, "", *details(tuning)]
