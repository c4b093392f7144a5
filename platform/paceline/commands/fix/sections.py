"""What `fix` found, in words."""

from paceline.commands.fix.patch_test import PatchTest
from paceline.commands.fix.plan import ALL_PATCHES, BASELINE, FixRound
from paceline.commands.fix.result import FixResult, LeftOut, Omission, Shortfall
from paceline.core.units import ms, number
from paceline.core.values import Interval
from paceline.core.workload.text_edits import Diff
from paceline.report import hints
from paceline.report.outcome import Outcome, PatchFile
from paceline.report.words import counted, ratio
from paceline.rewriting import Tier
from paceline.storage.study import Study
from paceline.study.checks import PatchCheck, RejectReason
from paceline.study.paired_test import FEWEST_PAIRS

PATCH_FILE = "fix.patch"
_REJECTIONS = {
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


def arm_name(planned: FixRound, arm: int) -> str:
    if arm == ALL_PATCHES:
        return "patched"
    if arm == BASELINE:
        return "patched so far" if planned.kept else "as it is"
    summary = planned.patches[arm].summary
    return f"without: {summary}" if planned.is_confirmation else summary


def doing(planned: FixRound) -> str:
    return "testing " + counted(len(planned.patches), "further edit" if planned.kept else "edit")


def on_keeping(tested: PatchTest) -> str:
    return f"About {number(tested.gain or 1)}x, to be confirmed: {tested.patch.summary}."


def patch_file(study: Study, diff: Diff, speedup: Interval) -> PatchFile:
    path = str(study.folder / PATCH_FILE)
    return PatchFile(diff=diff, path=path, apply_with=hints.to_apply(diff, path), speedup=speedup)


def why_left_out(left_out: LeftOut) -> str:
    test, check = left_out.test, left_out.test.check
    if check.rejection is not None:
        return _REJECTIONS[check.rejection].format(check, _percent(check.loss_gap), _percent(check.seed_gap))
    if left_out.why == Omission.UNTESTED:
        return "the budget ended before it was tested"
    if test.speedup and len(test.pairs) > FEWEST_PAIRS:
        seen = ratio(test.speedup)
    else:
        seen = f"{number(test.gain or 1)}x in {counted(len(test.pairs), 'pair')}"
    if left_out.why == Omission.NO_GAIN:
        return f"no clear gain, with {seen}"
    if left_out.why == Omission.SUPERSEDED:
        return f"{seen}, but another edit does its job"
    return f"{seen}, but that was not confirmed"


def on_fixing(study: Study, result: FixResult) -> list[str]:
    notes = [
        f"{name} was not edited, since {why}. A patch of your own can still be tested."
        for name, why in result.unparsed.items()
    ]
    for place in result.withheld:
        notes.append(
            f"An edit for {place} was not tried, since a line that it changes holds what looks like a secret, which "
            "the patch would show. Move that literal to a line of its own, or to an environment variable."
        )
    if result.confirmation and (steps := result.confirmation.cut_after_steps):
        notes.append(f"The runs were cut after {steps:,} steps; later ones were not checked.")
    if result.shortfall == Shortfall.LAST_ROUND:
        notes.append(f"The budget ended before the tests did; {hints.more_budget(study)} goes on.")
    elif result.shortfall == Shortfall.EARLIER_ROUND:
        notes.append("The budget left no room to test every edit. Start anew with a larger --budget.")
    return notes


def what_was_checked(checked: PatchCheck) -> str:
    if checked.same_weights:
        same = "the same weights" if checked.weights_seen else "the same losses"
        return f"{same} after {checked.steps:,} steps" + ", and the same output" * bool(checked.same_output)
    gap = _percent(checked.loss_gap)
    text = f"a loss curve that differs by {gap} over {checked.steps:,} steps"
    text += f", where another seed moves it by {_percent(checked.seed_gap)}" if checked.seed_gap is not None else ""
    return text + " (no two runs of this script give the same weights)" * (not checked.repeats_itself)


def what_differs(tested: PatchTest) -> str | None:
    checked = tested.check
    if checked.tier != Tier.BEHAVIOUR:
        return None
    return tested.patch.differs or (
        "it prints something else" if checked.same_weights else "it trains to other weights"
    )


def about(tested: PatchTest) -> str:
    """To follow a change's summary."""
    parts = [f"{ratio(tested.speedup)}." if tested.speedup else ""]
    parts.append(f"{str(tested.check.tier).capitalize()}: {what_differs(tested) or what_was_checked(tested.check)}.")
    parts += [f"Checked: {what_was_checked(tested.check)}."] if what_differs(tested) else []
    parts += [f"It pays from step {step:,} on."] if (step := tested.pays_from_step) else []
    return " ".join(filter(None, parts))


def title_of(tested: PatchTest) -> str:
    return f"{tested.patch.where}  {tested.patch.summary}" if tested.patch.where else tested.patch.summary


def headline(outcome: Outcome, fixed: FixResult) -> list[str]:
    whole = fixed.confirmation
    if whole is None:
        why = "no edit was proven" if fixed.left_out else "Paceline has no edit to try"
        return [f"No patch for {outcome.workload}: {why}."]
    gain = ratio(whole.speedup).replace("x ", "x faster ", 1)
    return [
        f"{outcome.workload} trains {gain} with {counted(len(fixed.changes), 'change')}.",
        f"On {whole.pairs} fresh pairs of runs the average step goes from {ms(whole.step_ms_before)} to "
        f"{ms(whole.step_ms_after)}, with {what_was_checked(whole.check)}.",
    ]


def on_remaining(fixed: FixResult) -> str | None:
    if not fixed.remaining or not fixed.try_with:
        return None
    return f"Write an edit, save it as a diff, and have it proven: `{fixed.try_with}`"
