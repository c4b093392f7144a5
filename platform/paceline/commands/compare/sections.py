"""What `compare` found, in words and tables."""

from collections.abc import Sequence

from paceline.analysis.differences import StatementChange
from paceline.analysis.headroom import Headroom
from paceline.analysis.measurement import Basis, input_ratio
from paceline.commands.compare.comparison import Comparison
from paceline.core.policy import POLICY
from paceline.core.units import ms, number
from paceline.report import hints, jobs
from paceline.report.notes import without_effect
from paceline.report.outcome import Outcome
from paceline.report.words import cut, is_absurd, listed, phase_name, ratio
from paceline.storage.study import Study
from paceline.study.arm import Arm
from paceline.study.questions import Answer

_ALIKE_JOBS = 1.25


def rate_of(arm: Arm) -> str:
    return f"{number(arm.rate)} samples/s" if arm.rate else f"{ms(arm.step_ms)} a step" if arm.step_ms else "-"


def shape_of(arm: Arm) -> str:
    sized = arm.shape and arm.shape.changes and arm.slowdown
    return f"{arm.shape} {number(arm.slowdown or 0)}x" if sized else arm.shape or "-"


def describe_answer(arm: Arm, baseline: Arm) -> str:
    if arm.speedup is None:
        return f"{arm.name} is undecided: it has too few runs."
    if arm.answer == Answer.UNDECIDED and is_absurd(arm.speedup):
        return f"{arm.name} is undecided against {baseline.name}: its few runs differ too much."
    link = {Answer.SAME: "the same as", Answer.UNDECIDED: "undecided against"}.get(
        arm.answer or Answer.UNDECIDED, f"{arm.answer} than"
    )
    text = f"{arm.name} is {link} {baseline.name}: {ratio(arm.speedup)} the speed."
    if arm.explained_by and not arm.scaling:
        other = "Time outside loading, the model and the optimizer"
        part = other if arm.explained_by == "other" else f"The {phase_name(arm.explained_by)} phase"
        text += f" {part} makes {arm.explained_share:.0%} of the difference."
    return text


def describe_headroom(found: Headroom) -> str:
    step, pays = "A step", ""
    if found.batch_size is not None:
        step, pays = f"A step of {found.batch_size:,} samples", " Compute is under half the step at every batch size."
    if (size := found.pays_from_batch_size) is not None:
        pays = (
            f" Compute is over half the step {f'from a batch of about {size:,}' if size > 1 else 'at any batch size'}."
        )
    return (
        f"{step} is {ms(found.fixed_ms)} of fixed overhead, {ms(found.input_ms)} of input and {ms(found.compute_ms)} "
        f"of compute. By this rough split, an infinitely fast device could gain at most {number(found.most_gain)}x."
        f"{pays}"
    )


def headline(outcome: Outcome) -> list[str]:
    baseline, *others = outcome.arms
    # A failure leads, then the largest clear difference.
    others.sort(key=lambda arm: (not arm.failed, -max(arm.speedup.low, 1 / arm.speedup.high) if arm.speedup else 0))
    lines = [arm.verdict for arm in others[:4]]
    for moved in [one for one in outcome.moved if one.arm == others[0].name][:1]:
        where = moved.where or moved.was
        change = f"{ms(abs(moved.extra_ms))} a step {'more' if moved.extra_ms > 0 else 'less'}"
        lines[0] += f" The largest part is {where} ({cut(where.text, 60)}), with {change}." if where else ""
    if not others:
        lines = [
            f"{outcome.workload} runs at {rate_of(baseline)}, and is {outcome.account.bound or 'not clearly'}-bound."
        ]
    lines += jobs.scaling(outcome.arms)
    return [describe_headroom(outcome.headroom), *lines] if outcome.headroom else lines


def arm_rows(arms: Sequence[Arm]) -> list[list[str]]:
    rows = [["arm", "runs", "rate", "against the first", "", "shape", "time"]]
    for arm in arms:
        phases = [f"{phase_name(p)} {share:.0%}" for p, share in (arm.phases or {}).items() if share and share >= 0.05]
        runs = f"{arm.runs}" + f" (+{arm.failed} failed)" * bool(arm.failed)
        against = ratio(arm.speedup) if arm.speedup else ""
        rows.append([arm.name, runs, rate_of(arm), against, arm.answer or "", shape_of(arm), ", ".join(phases)])
    filled = [any(row[column] for row in rows[1:]) for column in range(len(rows[0]))]
    return [[cell for cell, used in zip(row, filled, strict=True) if used] for row in rows]


def moved_rows(outcome: Outcome, width: int = 200) -> list[list[str]]:
    def row(moved: StatementChange) -> list[str]:
        where, was = moved.where or moved.was, moved.was
        assert where is not None
        name = f"{moved.arm}: " * (len(outcome.arms) > 2) + str(where)
        name += f" (was {was})" * (was is not None and str(was) != str(where))
        before, after = ("unseen" if one is None else number(one) for one in (moved.ms_before, moved.ms))
        return [name, f"{before} -> {after}" + " ms" * (moved.ms is not None), cut(where.text, width)]

    return list(map(row, outcome.moved))


def verdict_on(comparison: Comparison, index: int, arms: Sequence[Arm]) -> str:
    arm, answer = arms[index], ""
    if idle := comparison.idle_settings(index):
        answer = f"{arm.name} was not compared, since {listed(idle)} had no effect on this script."
    elif index and arm.runs:
        answer = describe_answer(arm, arms[0])
    return f"{why_unmeasured(comparison, index)} {answer}".strip()


def why_unmeasured(comparison: Comparison, index: int) -> str:
    """Why an arm lacks runs; nothing if it does not."""
    name = comparison.arms[index].name
    if hangs := comparison.hangs(index):
        return (
            f"{name} hangs after step {hangs[0].steps:,}: it stood still for {hangs[0].seconds:.0f} s, which "
            f"{comparison.arms[0].name} never does" + (f" ({where})." if (where := hangs[0].failure_summary) else ".")
        )
    if (crashes := comparison.crashes[index]) and comparison.runs[index]:
        return f"{name} failed in {crashes} of its {crashes + len(comparison.runs[index])} runs."
    if comparison.runs[index]:
        return ""
    if stalls := comparison.stalls[index]:
        return f"{name} was not measured: its time ran out after step {stalls[0].steps:,}."
    return f"Every run of {name} failed." if crashes else f"{name} was not measured: no run of it made its steps."


def _notes_on_work(comparison: Comparison, index: int) -> list[str]:
    """What an arm's answer takes to be equal work, and what it leaves out."""
    (before, after), name, basis = comparison.pairs(index), comparison.arms[index].name, comparison.basis(index)
    if not after or comparison.idle_settings(index):
        return []
    notes = [] if basis == Basis.SAMPLES else [f"The samples are not known, so {basis} are compared."]
    if before[0].ranks != after[0].ranks:
        unsized = f"The size of a step of {name} was not seen, so it has no efficiency. Call paceline.step(samples=n)."
        notes += [unsized] * (basis not in (Basis.SAMPLES, Basis.INPUTS))
    elif comparison.arms[index].ranks != comparison.arms[0].ranks:
        notes.append(f"The ranks of {name} joined no process group, so they were separate trainings.")
    elif basis == Basis.WHOLE_RUNS:
        notes.append(f"{name} makes {after[0].steps:,} steps against {before[0].steps:,}, taken to be the same job.")
    elif basis == Basis.STEPS and (more := input_ratio(before, after)) not in (None, 1):
        notes.append(f"A step of {name} takes in {number(more or 0)}x as many numbers, so it may not be equal work.")
    elif basis == Basis.SAMPLES and not 1 / _ALIKE_JOBS < (more := after[0].samples / before[0].samples) < _ALIKE_JOBS:
        notes.append(f"{name} goes through {number(more or 0)}x as many samples; the answer is for each sample.")
    if outside := comparison.extra_outside(index):
        notes.append(
            f"{name} also takes {ms(1000 * outside[0])} longer to set up, warm up and end. "
            f"With that it has {ratio(outside[1])} the speed."
        )
    return notes


def _is_open(arm: Arm) -> bool:
    return arm.answer == Answer.UNDECIDED or not arm.runs + arm.failed


def on_comparison(study: Study, comparison: Comparison, arms: Sequence[Arm], steps: int | None) -> list[str]:
    plan, notes = comparison.plan, []
    imposed: dict[str, dict[str, None]] = {}
    for arm, runs in zip(comparison.arms, comparison.runs, strict=True):
        for one in list(runs.values())[:1]:
            notes += without_effect(one.info, one.effect)
            if one.info.imposed:
                imposed.setdefault(one.info.imposed, {})[repr(plan.names[arm.program])] = None
    notes += [f"Imposed: {conditions}, on {listed(list(names))}." for conditions, names in imposed.items()]
    if steps:
        notes.append(f"To fit the budget, each run was cut short after {steps:,} steps; later ones were not checked.")
    notes += [note for index in range(1, len(arms)) for note in _notes_on_work(comparison, index)]
    compared = [arm for index, arm in enumerate(arms) if not comparison.idle_settings(index)]
    if plan.stored:
        notes.append(
            f"One run of each gives no interval, and only a difference of over {POLICY.beyond_noise}x counts. "
            "`paceline compare --commits A B SCRIPT` measures two versions side by side."
        )
    elif plan.fail_if_slower is None and any(_is_open(arm) for arm in compared):
        notes.append(
            f"What is undecided could be settled by {'more --repeats' if plan.repeats else hints.more_budget(study)}."
        )
    if len(comparison.arms) == 1:
        notes.append(
            "The split comes from timing single calls. A sweep of batch sizes is better: "
            "it needs a DataLoader, or {batch_size} in the arguments with --set batch_size=N."
        )
    if "device" in plan.vary and all(arm.settings.get("device") == "cpu" for arm in arms):
        notes.append("No GPU took part, so all of this was measured on the CPU.")
    if plan.repeats and arms[0].runs < plan.repeats:
        notes.append(f"Only {arms[0].runs} of the {plan.repeats} repeats were made.")
    return list(dict.fromkeys(notes))
