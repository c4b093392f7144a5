"""What a patch does to the training's result, from pairs of runs without it and with it."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paceline.analysis.statistics import loss_difference
from paceline.core.policy import POLICY
from paceline.core.values import StrEnum
from paceline.probe.events import Source
from paceline.probe.experiments import Reused
from paceline.probe.instruments.weights import Fingerprint
from paceline.rewriting import Patch, Tier
from paceline.storage.recording.recording import Recording
from paceline.study.proof import same_weights, weights_gap

Pair = tuple[Recording, Recording]
SEEDS = (1, 2, 3)
_FIRST_STEPS, _ROUNDING = 5, 1e-4  # rounding has not yet built up there, and any other change shows at once
_TELLS_THE_TIME = re.compile(r"time|elapsed|took|speed|\d ?(m?s|sec\w*|min\w*)\b|/s(ec)?\b|\b[sf]ps\b|\d:\d\d", re.I)


class MissingRun(StrEnum):
    """The runs that a check is waiting for."""

    PAIR = "pair"
    SEEDS = "seeds"
    SKIPPING = "skipping"


class RejectReason(StrEnum):
    CRASH = "crash"
    SLOW = "slow"  # it was stopped, far behind the baseline
    STEPS = "steps"
    WORK = "work"
    WEIGHTS = "weights"
    OUTPUT = "output"
    NEEDED = "needed"  # what it skips
    LOSS = "loss"
    UNSEEN = "unseen"  # neither weights nor a loss
    TIER = "tier"  # --same-result


@dataclass(frozen=True, kw_only=True)
class Checked:
    """One of `tier`, `flaw` and `lack` is set."""

    tier: Tier | None = None
    flaw: RejectReason | None = None
    lack: MissingRun | None = None
    detail: str = ""
    steps: int = 0
    same_weights: bool = False
    weights_seen: bool = True
    same_output: bool | None = None
    repeats_itself: bool = True  # the unchanged script
    loss_gap: float | None = None
    seed_gap: float | None = None


def _loss_gap(first: Recording, second: Recording) -> float | None:
    return loss_difference(first.steps["loss"].to_numpy(), second.steps["loss"].to_numpy())


def _output(recording: Recording) -> list[str]:
    path = recording.folder / "stdout.txt"
    lines = path.read_text(errors="replace").splitlines() if path.exists() else []
    lines = [line for line in lines if not _TELLS_THE_TIME.search(line)]
    return sorted(lines) if recording.ranks else lines  # ranks print in any order


def _same_output(pairs: Sequence[Pair]) -> bool | None:
    """None if it prints nothing that repeats."""
    before = [_output(off) for off, _ in pairs]
    return all(_output(on) == before[0] for _, on in pairs) if before[0] and before[0] == before[-1] else None


def _less_work(off: Recording, on: Recording) -> bool:
    counted = all(one.steps["samples"].notna().all() for one in (off, on))
    before, after = (float(one.steps["samples" if counted else "elements"].sum()) for one in (off, on))
    sizes = [max((source.parameters for source in one.events(Source)), default=0) for one in (off, on)]
    return 0 < after < POLICY.least_work * before or sizes[1] < sizes[0]


def _broken(pairs: Sequence[Pair], patch: Patch) -> Checked | None:
    for off, on in pairs:
        if on.failed:
            return Checked(flaw=RejectReason.CRASH, detail=on.last_words() or on.info.reason or "")
        if on.cut_by_clock:
            return Checked(flaw=RejectReason.SLOW)
        counts = [one.step_count for one, _ in pairs]
        if not min(counts) <= on.step_count <= max(counts):
            return Checked(flaw=RejectReason.STEPS, detail=f"{on.step_count:,} in place of {off.step_count:,}")
        if patch.cause is None and _less_work(off, on):
            return Checked(flaw=RejectReason.WORK)
    return None


def _starts_alike(off: Recording, on: Recording) -> bool:
    before, after = (one.steps["loss"].to_numpy()[:_FIRST_STEPS] for one in (off, on))
    return bool(np.allclose(before, after, rtol=_ROUNDING, atol=0))


def is_needless(skipping: Pair) -> bool:
    """From the experiment that skips a statement, beside its control."""
    took_hold = bool(skipping[1].events_of_all_ranks(Reused))
    return took_hold and all(one.finished for one in skipping) and weights_gap(*skipping) == 0


def _by_loss(pairs: Sequence[Pair], seeds: Sequence[Recording], tier: Tier, repeats_itself: bool) -> Checked:
    gaps, steps = [gap for pair in pairs if (gap := _loss_gap(*pair)) is not None], pairs[0][1].step_count
    if not gaps:
        return Checked(flaw=RejectReason.UNSEEN)
    if (gap := float(np.median(gaps))) <= POLICY.same_loss:
        return Checked(tier=tier, steps=steps, loss_gap=gap, repeats_itself=repeats_itself)
    if len(seeds) < len(SEEDS):
        return Checked(lack=MissingRun.SEEDS)
    runs = [pairs[0][0], *(one for one in seeds if one.finished)]
    spread = max((_loss_gap(*two) or 0.0 for two in itertools.combinations(runs, 2)), default=0.0)
    if not gap <= POLICY.seed_spread * spread < np.inf:
        return Checked(flaw=RejectReason.LOSS, loss_gap=gap, seed_gap=spread)
    return Checked(tier=tier, steps=steps, loss_gap=gap, seed_gap=spread, repeats_itself=repeats_itself)


def check(
    patch: Patch,
    pairs: Sequence[Pair],
    seeds: Sequence[Recording],
    *,
    needless: bool | None,
    keeps_weights: bool = False,
) -> Checked:
    """`needless` is what the patch's experiment in skipping showed; `keeps_weights` holds it to an earlier check."""
    if not pairs:
        return Checked(lack=MissingRun.PAIR)
    if (broken := _broken(pairs, patch)) is not None:
        return broken
    seen = all(one.events(Fingerprint) for one in pairs[0])
    if not seen and _loss_gap(*pairs[0]) is None:
        return Checked(flaw=RejectReason.UNSEEN)
    if same_weights(pairs):
        output = None if patch.visible else _same_output(pairs)
        if output is False and len(pairs) < 2:
            return Checked(lack=MissingRun.PAIR)
        if output is False and patch.allowed != Tier.BEHAVIOUR:
            return Checked(flaw=RejectReason.OUTPUT)
        tier = Tier.BEHAVIOUR if patch.visible or output is False else Tier.EXACT
        return Checked(
            tier=tier, steps=pairs[0][1].step_count, same_weights=True, weights_seen=seen, same_output=output
        )
    if len(pairs) < 2:
        return Checked(lack=MissingRun.PAIR)
    # Runs of a script that draws unseeded numbers can show no more than that the loss stays among theirs.
    repeats_itself = weights_gap(pairs[0][0], pairs[1][0]) <= POLICY.same_loss
    if repeats_itself and (keeps_weights or patch.allowed == Tier.EXACT):
        return Checked(flaw=RejectReason.NEEDED if patch.skips else RejectReason.WEIGHTS)
    if repeats_itself and patch.skips and not needless:
        return Checked(lack=MissingRun.SKIPPING) if needless is None else Checked(flaw=RejectReason.NEEDED)
    rounds = patch.may_round and _starts_alike(*pairs[0])
    return _by_loss(pairs, seeds, Tier.NUMERICS if rounds else patch.allowed, repeats_itself)
