"""What `fix` found, in words."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from paceline.analysis import statistics
from paceline.analysis.evidence import Evidence
from paceline.commands.fix.rounds import BASELINE, WHOLE, Fixing, FixRound, Tested
from paceline.core.policy import POLICY
from paceline.core.units import ms, number
from paceline.core.values import Interval
from paceline.core.workload.text_edits import Diff
from paceline.report import hints
from paceline.report.outcome import Fixed, Outcome, PatchFile
from paceline.report.words import counted, ratio
from paceline.rewriting import Tier
from paceline.rules.finding import Finding, ranked, suspects_in
from paceline.storage.study import Study
from paceline.study.checks import Checked, RejectReason

PATCH_FILE = "fix.patch"
_FLAWS = {
    RejectReason.CRASH: "the script then fails ({0.detail})",
    RejectReason.SLOW: "it is far slower",
    RejectReason.STEPS: "it alters the number of steps ({0.detail})",
    RejectReason.WORK: "it trains on less data, or a smaller model",
    RejectReason.WEIGHTS: "it changes the weights, which this edit must not",
    RejectReason.OUTPUT: "it changes what the script prints, which this edit must not",
    RejectReason.NEEDED: "the update needs what it skips",
    RejectReason.LOSS: "it moves the loss by {1}, where another seed moves it by {2}",
    RejectReason.UNSEEN: "no loss was seen, so its result could not be checked",
    RejectReason.TIER: "its tier is {0.detail}, and --same-result admits only exact",
}


def _percent(share: float | None) -> str:
    share = share or 0.0
    return "under 0.1%" if share < 0.001 else f"{100 * share:.2g}%" if share < 0.995 else "100% or more"


def arm_name(one: FixRound, arm: int) -> str:
    if arm in (BASELINE, WHOLE):
        return "patched" if arm == WHOLE else "patched so far" if one.kept else "as it is"
    return "without: " * (one.diff is not None) + one.patches[arm].summary


def doing(one: FixRound) -> str:
    return "testing " + counted(len(one.patches), "further edit" if one.kept else "edit")


def on_keeping(tested: Tested) -> str:
    return f"About {number(tested.gain or 1)}x, to be confirmed: {tested.patch.summary}."


def patch_file(study: Study, diff: Diff, speedup: Interval) -> PatchFile:
    path = str(study.folder / PATCH_FILE)
    return PatchFile(diff=diff, path=path, apply_with=hints.to_apply(diff, path), speedup=speedup)


def _why_left_out(tested: Tested, changes: Sequence[Tested]) -> str:
    checked, gain = tested.checked, tested.gain
    if checked.flaw is not None:
        return _FLAWS[checked.flaw].format(checked, _percent(checked.loss_gap), _percent(checked.seed_gap))
    if gain is None:
        return "the budget ended before it was tested"
    seen = (
        ratio(tested.speedup)
        if tested.speedup and len(tested.pairs) > POLICY.looks[0]
        else f"{number(gain)}x in {counted(len(tested.pairs), 'pair')}"
    )
    if not tested.is_promising:
        return f"no clear gain, with {seen}"
    rival = any(
        one.patch.where == tested.patch.where or one.patch.cause == tested.patch.cause is not None for one in changes
    )
    return f"{seen}, but another edit does its job" if rival else f"{seen}, but that was not confirmed"


def _renumbered(text: str, lines: Mapping[str, int]) -> str:
    return re.sub(r"([^\s(]+):(\d+)", lambda place: f"{place[1]}:{lines.get(place[0], place[2])}", text)


def _remaining(study: Study, fixing: Fixing, changes: Sequence[Tested], first: Sequence[Finding]) -> list[Finding]:
    """From the latest look at the script with no change that has since been dropped."""
    kept = [one.patch for one in changes]
    looks = [n for n in range(1, len(kept) + 1) if fixing.look(n) and fixing.winner(n - 1) == kept[n - 1]]
    last = max((n for n in looks if looks[:n] == list(range(1, n + 1))), default=0)
    look, lines = fixing.look(last), study.decided(f"lines {last}", dict[str, int]) or {}
    found = []
    for one in ranked(suspects_in(Evidence(look, fixing.traced(last)))) if last and look else first:
        untried = not one.is_general and all(patch.cause != one.cause for patch in fixing.latest_tests())
        if (where := one.hypothesis.where) is not None and (one.is_measured or untried):
            where = replace(where, line=lines.get(str(where), where.line))
            if not any(
                patch.where and (patch.where.file, patch.where.line) == (where.file, where.line) for patch in kept
            ):
                summary, fix = (_renumbered(text, lines) for text in (one.hypothesis.summary, one.hypothesis.fix))
                found.append(replace(one, hypothesis=replace(one.hypothesis, where=where, summary=summary, fix=fix)))
    return found


def summed_up(study: Study, fixing: Fixing, findings: Sequence[Finding]) -> Fixed:
    number, latest = fixing.confirmed(), fixing.latest_tests()
    for at in (at for at, one in enumerate(fixing.rounds) if one.diff is not None):
        whole = fixing.whole(at).checked
        for one in (one for one in fixing.changes(at) if one.pairs):
            latest[one.patch] = replace(one, checked=whole) if whole.flaw and not one.checked.flaw else one
    changes = [] if number is None else fixing.changes(number)
    together, diff = (None, None) if number is None else (fixing.whole(number), fixing.rounds[number].diff)
    others = {(one.where, one.summary): latest[one] for one in latest if one not in [each.patch for each in changes]}
    untried = [Tested(one, Checked(), (), None) for one in fixing.plan.given if one not in latest]
    return Fixed(
        patch=patch_file(study, diff, together.speedup) if diff and together and together.speedup else None,
        whole=together,
        changes=changes,
        tried=[(one, _why_left_out(one, changes)) for one in [*others.values(), *untried]],
        remaining=_remaining(study, fixing, changes, findings),
        try_with=hints.on_workload("fix", study, "--try", "YOUR.patch"),
    )


def on_fixing(study: Study, fixing: Fixing) -> list[str]:
    unparsed = study.decided("unparsed", dict[str, str]) or {}
    notes = [
        f"{name} was not edited, since {why}. A patch of your own can still be tested."
        for name, why in unparsed.items()
    ]
    for place in study.decided("withheld", list[str]) or []:
        notes.append(
            f"An edit for {place} was not tried, since a line that it changes holds what looks like a secret, which "
            "the patch would show. Move that literal to a line of its own, or to an environment variable."
        )
    if (number := fixing.confirmed()) is not None and not fixing.rounds[number].whole:
        notes.append(f"The runs were cut after {fixing.rounds[number].steps:,} steps; later ones were not checked.")
    last = len(fixing.rounds) - 1
    if last >= 0 and (fixing.to_test(last) if fixing.rounds[last].diff is None else fixing.to_confirm(last)):
        notes.append(f"The budget ended before the tests did; {hints.more_budget(study)} goes on.")
    elif any(fixing.to_test(at) for at, one in enumerate(fixing.rounds) if one.diff is None):
        notes.append("The budget left no room to test every edit. Start anew with a larger --budget.")
    return notes


def what_was_checked(checked: Checked) -> str:
    if checked.same_weights:
        same = "the same weights" if checked.weights_seen else "the same losses"
        return f"{same} after {checked.steps:,} steps" + ", and the same output" * bool(checked.same_output)
    gap = _percent(checked.loss_gap)
    text = f"a loss curve that differs by {gap} over {checked.steps:,} steps"
    text += f", where another seed moves it by {_percent(checked.seed_gap)}" if checked.seed_gap is not None else ""
    return text + " (no two runs of this script give the same weights)" * (not checked.repeats_itself)


def what_differs(tested: Tested) -> str | None:
    checked = tested.checked
    if checked.tier != Tier.BEHAVIOUR:
        return None
    return tested.patch.differs or (
        "it prints something else" if checked.same_weights else "it trains to other weights"
    )


def about(tested: Tested) -> str:
    """To follow a change's summary."""
    parts = [f"{ratio(tested.speedup)}." if tested.speedup else ""]
    parts.append(
        f"{str(tested.checked.tier).capitalize()}: {what_differs(tested) or what_was_checked(tested.checked)}."
    )
    parts += [f"Checked: {what_was_checked(tested.checked)}."] if what_differs(tested) else []
    parts += [f"It pays from step {step:,} on."] if (step := tested.pays_from_step) else []
    return " ".join(filter(None, parts))


def title_of(tested: Tested) -> str:
    return f"{tested.patch.where}  {tested.patch.summary}" if tested.patch.where else tested.patch.summary


def headline(outcome: Outcome, fixed: Fixed) -> list[str]:
    if fixed.patch is None or fixed.whole is None:
        why = "no edit was proven" if fixed.tried else "Paceline has no edit to try"
        return [f"No patch for {outcome.workload}: {why}."]
    whole, gain = fixed.whole, ratio(fixed.patch.speedup).replace("x ", "x faster ", 1)
    pairs = statistics.pairs_at_last_look(len(whole.pairs))
    before, after = (ms(1000 * statistics.geometric_mean(side[:pairs])) for side in whole.seconds)
    return [
        f"{outcome.workload} trains {gain} with {counted(len(fixed.changes), 'change')}.",
        f"On {pairs} fresh pairs of runs the average step goes from {before} to {after}, "
        f"with {what_was_checked(whole.checked)}.",
    ]


def on_remaining(fixed: Fixed) -> str | None:
    if not fixed.remaining or not fixed.try_with:
        return None
    return f"Write an edit, save it as a diff, and have it proven: `{fixed.try_with}`"
