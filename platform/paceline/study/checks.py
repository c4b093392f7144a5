"""The tier of a patch, or why it is rejected, from pairs of runs without it and with it.

The comparisons themselves are in `paceline.study.equivalence`. This module says which of them a patch has to pass.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from paceline.core.values import StrEnum
from paceline.probe.experiments import Reused
from paceline.probe.instruments.weights import Fingerprint
from paceline.rewriting import Patch, Tier
from paceline.storage.recording.recording import Recording
from paceline.study import equivalence
from paceline.study.equivalence import PAIRS_TO_SEE_A_RERUN, RunPair

SEEDS = (1, 2, 3)  # of the runs that show how the loss varies with the seed; all others have seed 0


class MissingRun(StrEnum):
    """The runs that a check is waiting for."""

    PAIR = "pair"
    SEEDS = "seeds"
    SKIPPING = "skipping"  # the experiment that skips the statement which the patch skips


class RejectReason(StrEnum):
    """Why a patch is rejected, whatever it gains."""

    CRASH = "crash"
    SLOW = "slow"  # it was stopped, far behind the baseline
    STEPS = "steps"
    WORK = "work"
    WEIGHTS = "weights"
    OUTPUT = "output"
    NEEDED = "needed"  # the update needs what it skips
    LOSS = "loss"
    UNSEEN = "unseen"  # neither weights nor a loss were seen
    TIER = "tier"  # --same-result admits only exact patches


@dataclass(frozen=True, kw_only=True)
class PatchCheck:
    """What a patch does to the training's result. At most one of `tier`, `rejection` and `missing` is set."""

    tier: Tier | None = None
    rejection: RejectReason | None = None
    missing: MissingRun | None = None
    detail: str = ""  # of the rejection
    steps: int = 0  # that were compared
    same_weights: bool = False
    weights_seen: bool = True
    same_output: bool | None = None
    repeats_itself: bool = True  # the unchanged script
    loss_gap: float | None = None
    seed_gap: float | None = None


def is_removable(control: Recording, skipping: Recording) -> bool:
    """Whether the run that skips a statement ends with the very weights of its control."""
    took_effect = bool(skipping.events_of_all_ranks(Reused))
    return took_effect and control.finished and skipping.finished and equivalence.weights_gap(control, skipping) == 0


def check_patch(
    patch: Patch,
    pairs: Sequence[RunPair],
    seed_runs: Sequence[Recording],
    *,
    removable: bool | None,
    must_keep_weights: bool = False,
) -> PatchCheck:
    """Check a patch as far as these runs allow.

    `removable` is what the experiment that skips the patch's statement showed, or None if it has not been run.
    `must_keep_weights` holds the patch to an earlier check in which it did.
    """
    if not pairs:
        return PatchCheck(missing=MissingRun.PAIR)
    if (broken := _check_runs(patch, pairs)) is not None:
        return broken
    weights_seen = all(run.events(Fingerprint) for run in pairs[0])
    if not weights_seen and equivalence.loss_gap(*pairs[0]) is None:
        return PatchCheck(rejection=RejectReason.UNSEEN)
    if equivalence.same_weights(pairs):
        return _check_output(patch, pairs, weights_seen=weights_seen)
    if len(pairs) < PAIRS_TO_SEE_A_RERUN:
        return PatchCheck(missing=MissingRun.PAIR)
    # Runs of a script that draws unseeded numbers can show no more than that the loss stays among theirs.
    if equivalence.repeats_itself(pairs):
        if must_keep_weights or patch.allowed == Tier.EXACT:
            return PatchCheck(rejection=RejectReason.NEEDED if patch.skips else RejectReason.WEIGHTS)
        if patch.skips and removable is None:
            return PatchCheck(missing=MissingRun.SKIPPING)
        if patch.skips and not removable:
            return PatchCheck(rejection=RejectReason.NEEDED)
    return _check_loss(patch, pairs, seed_runs)


def _check_runs(patch: Patch, pairs: Sequence[RunPair]) -> PatchCheck | None:
    """Reject a patch whose runs fail, or do other work than the baseline's."""
    step_counts = [baseline.step_count for baseline, _ in pairs]
    for baseline, patched in pairs:
        if patched.failed:
            return PatchCheck(
                rejection=RejectReason.CRASH, detail=patched.failure_summary() or patched.info.reason or ""
            )
        if patched.cut_by_clock:
            return PatchCheck(rejection=RejectReason.SLOW)
        if not min(step_counts) <= patched.step_count <= max(step_counts):
            detail = f"{patched.step_count:,} in place of {baseline.step_count:,}"
            return PatchCheck(rejection=RejectReason.STEPS, detail=detail)
        is_from_user = patch.cause is None
        if is_from_user and equivalence.does_less_work(baseline, patched):
            return PatchCheck(rejection=RejectReason.WORK)
    return None


def _check_output(patch: Patch, pairs: Sequence[RunPair], *, weights_seen: bool) -> PatchCheck:
    """Check a patch that gives the same weights."""
    same_output = None if patch.visible else equivalence.same_output(pairs)
    output_differs = same_output is False
    if output_differs and len(pairs) < PAIRS_TO_SEE_A_RERUN:
        return PatchCheck(missing=MissingRun.PAIR)
    if output_differs and patch.allowed != Tier.BEHAVIOUR:
        return PatchCheck(rejection=RejectReason.OUTPUT)
    return PatchCheck(
        tier=Tier.BEHAVIOUR if patch.visible or output_differs else Tier.EXACT,
        steps=pairs[0][1].step_count,
        same_weights=True,
        weights_seen=weights_seen,
        same_output=same_output,
    )


def _check_loss(patch: Patch, pairs: Sequence[RunPair], seed_runs: Sequence[Recording]) -> PatchCheck:
    """Check a patch that gives other weights: its loss may move no further than another seed moves it."""
    gaps = [equivalence.loss_gap(*pair) for pair in pairs]
    has_seeds = len(seed_runs) >= len(SEEDS)
    loss = equivalence.compare_losses(gaps)
    seed_gap = None
    if loss is not None and not loss.is_same:
        if not has_seeds:
            return PatchCheck(missing=MissingRun.SEEDS)
        seed_gap = _widest_loss_gap([pairs[0][0], *(run for run in seed_runs if run.finished)])
        loss = equivalence.compare_losses(gaps, seed_gap=seed_gap)
    if loss is None:
        return PatchCheck(rejection=RejectReason.UNSEEN)
    if not loss.is_same:
        return PatchCheck(rejection=RejectReason.LOSS, loss_gap=loss.gap, seed_gap=seed_gap)
    only_rounds = patch.may_round and equivalence.starts_alike(*pairs[0])
    return PatchCheck(
        tier=Tier.NUMERICS if only_rounds else patch.allowed,
        steps=pairs[0][1].step_count,
        loss_gap=loss.gap,
        seed_gap=seed_gap,
        repeats_itself=equivalence.repeats_itself(pairs),
    )


def _widest_loss_gap(runs: Sequence[Recording]) -> float:
    gaps = [equivalence.loss_gap(first, second) or 0.0 for first, second in itertools.combinations(runs, 2)]
    return max(gaps, default=0.0)
