"""What a change did: from paired fresh runs, or from on and off blocks inside one process."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from paceline.analysis import statistics
from paceline.analysis.shape import Floats
from paceline.analysis.verdict import Verdict, phase_seconds
from paceline.core.change import Change
from paceline.core.policy import POLICY, Policy
from paceline.probe.ab_switching import FEWEST_PAIRS
from paceline.probe.events import Toggled
from paceline.probe.instruments.weights import Fingerprint
from paceline.rules.proof import Proof
from paceline.rules.window import StepTimes, StepWindow
from paceline.storage.recording.recording import Recording


def _symptom(off: Sequence[StepTimes], on: Sequence[StepTimes], verdict: Verdict) -> tuple[bool, float | None]:
    if not verdict.changes:
        return True, None
    # As ratios within each run: a change that speeds every step up alike removes none of it.
    before, after = (float(np.median([pace.slow / pace.fast for pace in side])) for side in (off, on))
    expected = (verdict.slowdown or 1) if verdict.worsens else 1 / (1 - min(verdict.lost_share or 0, 0.99))
    recurred = before >= min(math.sqrt(expected), 2)
    if not recurred and not verdict.worsens:
        return False, None  # stalls come and go; a gain without them is a gain all the same
    cured = float(np.clip((before - after) / max(before - 1, 1e-9), 0, 1))
    # A small part is within the noise, unless it matches what the change gained on the slow steps alone.
    return recurred, cured if before / after >= 1.15 or cured >= 0.6 else 0.0


def from_runs(
    paces: Sequence[tuple[StepTimes, StepTimes]],
    losses: Sequence[tuple[Floats, Floats]],
    verdict: Verdict,
    window: StepWindow,
    family: int,
) -> Proof | None:
    """Each pair is the script as it is, and with the change."""
    count = statistics.pairs_at_last_look(len(paces))
    off, on = ([pair[side] for pair in paces[:count]] for side in (0, 1))
    before, after = [pace.slow for pace in off], [pace.slow for pace in on]
    if (speedup := statistics.sequential_speedup(before, after, family)) is None:
        return None
    recurred, cured = (True, 0.0) if window.early else (True, None) if window.wall else _symptom(off, on, verdict)
    changes = [change for pair in losses if (change := statistics.loss_difference(*pair)) is not None]
    change = float(np.median(changes)) if changes else None
    own = statistics.loss_difference(losses[0][0], losses[1][0]) or 0.0
    return Proof(
        speedup=speedup,
        pairs=count,
        policy=Policy.for_times(before, after),
        step_ms=1000 * statistics.geometric_mean(before),
        window=window,
        recurred=recurred,
        cured=cured,
        loss_change=change,
        same_result=None if change is None else change <= statistics.loss_tolerance(own),
    )


def from_blocks(recording: Recording, change: Change, verdict: Verdict, family: int) -> Proof | None:
    """From the latest test of this change inside the process."""
    blocks = [event for event in recording.events(Toggled) if event.change == change]
    if not blocks:
        return None
    seconds, ends = phase_seconds(recording)[0].sum(axis=1), recording.steps["end"].to_numpy()
    waited = recording.steps["blocked"].to_numpy()
    pairs: dict[int, dict[bool, float]] = defaultdict(dict)
    for block in blocks:
        first, stop = np.searchsorted(ends, [block.start, block.time])
        if block.test == blocks[-1].test and stop > first and not waited[first:stop].any():
            pairs[block.pair][block.on] = float(seconds[first:stop].mean())
    whole = [pair for pair in pairs.values() if len(pair) == 2]
    off, on = [pair[False] for pair in whole], [pair[True] for pair in whole]
    # A process tests again each time it turns slower still, which it can do a few times at most.
    speedup = statistics.speedup(off, on, POLICY.error / 3 / family)
    if speedup is None or len(whole) < FEWEST_PAIRS:  # the script ended in the middle of the test
        return None
    early = seconds[recording.steps.index.isin(verdict.numbers[verdict.fast])]
    fast = float(early.mean() if verdict.worsens and len(early) else np.median(seconds))
    paces = ([StepTimes(float(np.mean(side)), fast)] for side in (off, on))
    recurred, cured = _symptom(next(paces), next(paces), verdict)
    policy, step_ms = Policy.for_times(off, on), 1000 * statistics.geometric_mean(off)
    return Proof(
        speedup=speedup, pairs=len(whole), policy=policy, step_ms=step_ms, window=None, recurred=recurred, cured=cured
    )


def _fingerprint(recording: Recording) -> Floats:
    """Of every rank: a change can leave the first as it was, and let the others drift away."""
    readings = recording.events_of_all_ranks(Fingerprint)
    return np.array([part for one in (readings if recording.ranks else readings[-1:]) for part in one.sums])


def weights_gap(first: Recording, second: Recording) -> float:
    """The largest relative difference, in the weights at the end and in the losses on the way."""
    gaps = [statistics.loss_difference(*(one.steps["loss"].to_numpy() for one in (first, second)))]
    before, after = _fingerprint(first), _fingerprint(second)
    if len(before) and len(after):
        if len(before) != len(after):
            return math.inf
        gaps.append(float(np.nan_to_num(np.abs(after - before) / np.maximum(before, 1e-30), nan=math.inf).max()))
    return max((gap for gap in gaps if gap is not None), default=math.inf)


def same_weights(pairs: Sequence[tuple[Recording, Recording]]) -> bool | None:
    """Equal, or no further apart than two unchanged runs that nearly agree. None until that can be told."""
    gaps = [weights_gap(*pair) for pair in pairs]
    if (gap := max(gaps)) > POLICY.same_loss:
        return False
    # A change that touched the arithmetic would do so in every run.
    equal = gaps.count(0) if gap <= POLICY.stray_rounding else 0
    if 2 * equal > len(gaps):
        return True
    if len(gaps) < 2 + equal:
        return None
    return gap <= 2 * max(weights_gap(pairs[0][0], other) for other, _ in pairs[1:])
