"""Whether two runs gave the same result: the same loss, weights, output and amount of work.

Every command that claims "the same result" decides it here.
"""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from paceline.analysis.statistics import loss_difference
from paceline.core.policy import POLICY
from paceline.probe.events import Source
from paceline.probe.instruments.weights import Fingerprint
from paceline.storage.arrays import Floats
from paceline.storage.recording.recording import Recording

RunPair = tuple[Recording, Recording]  # without a change, and with it

PAIRS_TO_SEE_A_RERUN = 2  # two baseline runs show whether the script repeats itself
_RERUN_MARGIN = 2  # a change may move the result this many times as far as a mere rerun does
_FIRST_STEPS = 5  # rounding has not yet built up there, and any other change shows at once
_FIRST_STEPS_ROUNDING = 1e-4
_TELLS_THE_TIME = re.compile(r"time|elapsed|took|speed|\d ?(m?s|sec\w*|min\w*)\b|/s(ec)?\b|\b[sf]ps\b|\d:\d\d", re.I)


@dataclass(frozen=True)
class LossComparison:
    """How far a change moved the loss curve, and how far it may. Both are relative to the loss."""

    gap: float
    tolerance: float

    @property
    def is_same(self) -> bool:
        return self.gap <= self.tolerance


def compare_losses(
    gaps: Iterable[float | None], *, rerun_gap: float = 0.0, seed_gap: float = 0.0
) -> LossComparison | None:
    """Judge the loss gaps of pairs of runs without and with a change. None if no pair had a loss.

    Rounding is always allowed. So is a margin over what the unchanged script does by itself, if the caller gives
    that: when it is run again (`rerun_gap`), or with other seeds (`seed_gap`).
    """
    known = [gap for gap in gaps if gap is not None]
    if not known:
        return None
    allowances = (POLICY.same_loss, _RERUN_MARGIN * rerun_gap, POLICY.seed_spread * seed_gap)
    # A baseline run that diverged must not excuse every change.
    return LossComparison(float(np.median(known)), max(filter(math.isfinite, allowances)))


def losses_of(recording: Recording) -> Floats:
    return np.asarray(recording.steps["loss"])


def loss_gap(first: Recording, second: Recording) -> float | None:
    """Return the largest relative gap between two runs' loss curves, or None if the first has no loss."""
    return loss_difference(losses_of(first), losses_of(second))


def starts_alike(first: Recording, second: Recording) -> bool:
    """Whether the first losses differ by rounding at most."""
    before, after = losses_of(first)[:_FIRST_STEPS], losses_of(second)[:_FIRST_STEPS]
    return bool(np.allclose(before, after, rtol=_FIRST_STEPS_ROUNDING, atol=0))


def _fingerprint(recording: Recording) -> Floats:
    """Return the sums of the weights, of every rank: a change can leave the first as it was and let others drift."""
    readings = recording.events_of_all_ranks(Fingerprint)
    if not recording.ranks:
        readings = readings[-1:]
    return np.array([part for reading in readings for part in reading.sums])


def weights_gap(first: Recording, second: Recording) -> float:
    """Return the largest relative difference in the final weights and in the losses; infinite if neither was seen."""
    gaps = []
    if (gap := loss_gap(first, second)) is not None:
        gaps.append(gap)
    before, after = _fingerprint(first), _fingerprint(second)
    if len(before) and len(after):
        if len(before) != len(after):
            return math.inf
        relative = np.abs(after - before) / np.maximum(before, 1e-30)
        gaps.append(float(np.nan_to_num(relative, nan=math.inf).max()))
    return max(gaps, default=math.inf)


def same_weights(pairs: Sequence[RunPair]) -> bool | None:
    """Whether the weights are equal, or no further apart than unchanged runs that nearly agree.

    It is None while more pairs are needed to tell.
    """
    gaps = [weights_gap(*pair) for pair in pairs]
    widest = max(gaps)
    if widest > POLICY.same_loss:
        return False
    # A change that touched the arithmetic would do so in every run, so a stray pair can be outvoted.
    equal_pairs = gaps.count(0) if widest <= POLICY.stray_rounding else 0
    if 2 * equal_pairs > len(gaps):
        return True
    if len(gaps) < PAIRS_TO_SEE_A_RERUN + equal_pairs:
        return None
    first_baseline = pairs[0][0]
    rerun_gap = max(weights_gap(first_baseline, baseline) for baseline, _ in pairs[1:])
    return widest <= _RERUN_MARGIN * rerun_gap


def repeats_itself(pairs: Sequence[RunPair]) -> bool:
    """Whether the first two runs of the unchanged script agree. They do not if it draws unseeded numbers."""
    return weights_gap(pairs[0][0], pairs[1][0]) <= POLICY.same_loss


def _printed_lines(recording: Recording) -> list[str]:
    """Return what a run printed, without the lines that hold a time."""
    path = recording.folder / "stdout.txt"
    if not path.exists():
        return []
    lines = [line for line in path.read_text(errors="replace").splitlines() if not _TELLS_THE_TIME.search(line)]
    return sorted(lines) if recording.ranks else lines  # ranks print in any order


def same_output(pairs: Sequence[RunPair]) -> bool | None:
    """Whether the changed script prints the same. None if the unchanged one prints nothing that repeats."""
    expected = _printed_lines(pairs[0][0])
    if not expected or expected != _printed_lines(pairs[-1][0]):
        return None
    return all(_printed_lines(changed) == expected for _, changed in pairs)


def _parameter_count(recording: Recording) -> int:
    return max((source.parameters for source in recording.events(Source)), default=0)


def does_less_work(baseline: Recording, changed: Recording) -> bool:
    """Whether the changed run trains on less data, or a smaller model."""
    has_samples = baseline.steps["samples"].notna().all() and changed.steps["samples"].notna().all()
    column = "samples" if has_samples else "elements"
    before, after = float(baseline.steps[column].sum()), float(changed.steps[column].sum())
    return 0 < after < POLICY.least_work * before or _parameter_count(changed) < _parameter_count(baseline)
