"""Where a `fix` stands, from the rounds that it has planned and the runs that it has.

A round of tests puts patches to a few runs each, on top of those kept so far, and keeps the best. That choice is
partly luck, so a last round measures the whole patch afresh: against the script, and against itself less each change.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from paceline.analysis import statistics
from paceline.analysis.verdict import after_warm_up
from paceline.core.change import Change
from paceline.core.policy import POLICY, Policy
from paceline.core.values import Interval, StrEnum
from paceline.core.workload.text_edits import Diff
from paceline.probe.events import Ended
from paceline.rewriting import Patch, Tier
from paceline.storage.recording.info import Labels
from paceline.storage.recording.recording import Recording
from paceline.study import checks
from paceline.study.checks import Checked, Pair, RejectReason

BASELINE, WHOLE = -1, -2  # arms; the others go by their patch's position
_OBVIOUS = 1.5  # two runs of a gain this large are enough to choose it
_VAGUE, _CHEAP_SECONDS, _PATIENCE_SECONDS = 1.5, 40, 60
_NOTABLE_SECONDS = 0.2  # outside the steps; a process's start varies by less
_PRICES = {
    Tier.EXACT: POLICY.price_of_a_setting,
    Tier.NUMERICS: POLICY.price_of_new_arithmetic,
    Tier.BEHAVIOUR: POLICY.price_of_new_behaviour,
}


class RunPurpose(StrEnum):
    LOOK = "look"
    TRACE = "trace"
    TEST = "test"
    SEED = "seed"
    SKIP = "skip"  # its repeat 0 is the control


@dataclass(frozen=True, kw_only=True)
class FixLabels(Labels):
    role: RunPurpose
    round: int
    arm: int = BASELINE
    repeat: int = 0


@dataclass(frozen=True, kw_only=True)
class FixPlan:
    same_result: bool = False
    given: tuple[Patch, ...] = ()  # with --try; then no others are tried
    earlier: str | None = None  # the folder of a recording, with --from


@dataclass(frozen=True, kw_only=True)
class FixRound:
    patches: tuple[Patch, ...]
    kept: tuple[Patch, ...] = ()  # in every arm of a round of tests
    steps: int
    whole: bool  # the runs go on to the script's own end
    of_steps: int | None  # that the script makes, if it was seen to end
    diff: Diff | None = None  # of all its patches, if it is to confirm them

    def change(self, arm: int) -> Change:
        own = [one for at, one in enumerate(self.patches) if arm != BASELINE and (at == arm) == (self.diff is None)]
        return change_of([*self.kept, *own])


def change_of(patches: Iterable[Patch]) -> Change:
    return Change(text_edits=tuple(dict.fromkeys(one for patch in patches for one in patch.text_edits)))


@functools.lru_cache(maxsize=1024)
def _times(recording: Recording) -> tuple[float, float]:
    """The seconds of the mean step after the warm-up, and all the seconds that this leaves out."""
    steps, ended = recording.steps, recording.events(Ended)
    step = float(steps["seconds"][after_warm_up(steps)].mean())
    end = ended[-1].time if ended and not recording.cut_short else float(steps["done"].iloc[-1])
    return step, end - recording.info.clock - step * recording.step_count


@dataclass(frozen=True)
class Tested:
    """One patch, or all of them, in one round."""

    patch: Patch
    checked: Checked
    pairs: Sequence[Pair]
    of_steps: int | None

    @functools.cached_property
    def _extra_seconds(self) -> float:
        """What it adds outside the steps, as by compiling. A cold start's import of torch is not its doing."""
        extras = [_times(on)[1] - _times(off)[1] for off, on in self.pairs if on.info.start == off.info.start]
        return float(np.median(extras)) if extras and min(extras) > 0 else 0.0

    @functools.cached_property
    def seconds(self) -> tuple[list[float], list[float]]:
        """Of a step without it and with it, the extra seconds shared among all that the script makes."""
        if self.checked.flaw in (RejectReason.CRASH, RejectReason.SLOW, RejectReason.STEPS):
            return [], []
        extra = self._extra_seconds / self.of_steps if self.of_steps else 0.0
        return [_times(off)[0] for off, _ in self.pairs], [_times(on)[0] + extra for _, on in self.pairs]

    @property
    def ratios(self) -> list[float]:
        return list(map(operator.truediv, *self.seconds))

    @property
    def gain(self) -> float | None:
        return statistics.geometric_mean(self.ratios) if self.ratios else None

    @property
    def speedup(self) -> Interval | None:
        return statistics.sequential_speedup(*self.seconds)

    @property
    def pays_from_step(self) -> int | None:
        saved = float(np.mean([_times(off)[0] - _times(on)[0] for off, on in self.pairs])) if self.ratios else 0.0
        return int(self._extra_seconds / saved) + 1 if saved > 0 and self._extra_seconds > _NOTABLE_SECONDS else None

    @property
    def price(self) -> float:
        return _PRICES[self.checked.tier or Tier.EXACT]

    @property
    def is_promising(self) -> bool:
        return self.checked.flaw is None and (self.gain or 0) >= self.price and min(self.ratios) > POLICY.different

    @property
    def is_proven(self) -> bool:
        speedup, certain = self.speedup, Policy.for_times(*self.seconds).certain_gain
        return bool(self.checked.tier and speedup and speedup.value >= self.price and speedup.low > certain)

    @property
    def spent(self) -> float:
        return sum(one.info.seconds for pair in self.pairs for one in pair)


class Fixing:
    def __init__(self, plan: FixPlan, rounds: Sequence[FixRound]) -> None:
        self.plan, self.rounds = plan, list(rounds)
        self._runs: dict[tuple[RunPurpose, int, int], dict[int, Recording]] = defaultdict(dict)

    def add(self, recordings: Iterable[Recording]) -> None:
        for one in recordings:
            labels = one.info.labels(FixLabels)
            self._runs[labels.role, labels.round, labels.arm][labels.repeat] = one

    def look(self, number: int) -> Recording | None:
        return self._runs[RunPurpose.LOOK, number, BASELINE].get(0)

    def traced(self, number: int) -> Recording | None:
        return self._runs[RunPurpose.TRACE, number, BASELINE].get(0)

    def repeats(self, number: int) -> int:
        runs = [runs for key, runs in self._runs.items() if key[:2] == (RunPurpose.TEST, number)]
        return max((repeat + 1 for one in runs for repeat in one), default=0)

    def _pairs(self, number: int, off: int, on: int) -> list[Pair]:
        before, after = (self._runs[RunPurpose.TEST, number, arm] for arm in (off, on))
        pairs = [(before[n], after[n]) for n in sorted(before.keys() & after.keys())]
        return [pair for pair in pairs if pair[0].finished and not pair[0].cut_by_clock and pair[0].step_count > 1]

    def _needless(self, patch: Patch) -> bool | None:
        for number, one in enumerate(self.rounds):
            if patch in one.patches and len(runs := self._runs[RunPurpose.SKIP, number, one.patches.index(patch)]) == 2:
                return checks.is_needless((runs[0], runs[1]))
        return None

    def _tested(self, number: int, patch: Patch, pairs: Sequence[Pair], *, keeps_weights: bool = False) -> Tested:
        own = self.rounds[number]
        alike = [at for at, one in enumerate(self.rounds) if (one.kept, one.steps) == (own.kept, own.steps)]
        seeds = [run for at in alike for run in self._runs[RunPurpose.SEED, at, BASELINE].values()]
        checked = checks.check(patch, pairs, seeds, needless=self._needless(patch), keeps_weights=keeps_weights)
        if self.plan.same_result and checked.tier not in (None, Tier.EXACT):
            checked = Checked(flaw=RejectReason.TIER, detail=str(checked.tier))
        return Tested(patch, checked, pairs, self.rounds[number].of_steps)

    # Rounds of tests.

    def tests(self, number: int) -> list[Tested]:
        patches = self.rounds[number].patches
        return [self._tested(number, one, self._pairs(number, BASELINE, at)) for at, one in enumerate(patches)]

    def latest_tests(self) -> dict[Patch, Tested]:
        numbers = [number for number, one in enumerate(self.rounds) if one.diff is None]
        return {one.patch: one for number in numbers for one in self.tests(number)}

    def in_the_race(self, number: int) -> dict[int, Tested]:
        """Beside a far larger gain, the others are tested more cheaply and more clearly in the next round."""
        alive = {at: one for at, one in enumerate(self.tests(number)) if one.checked.flaw is None}
        best = max((one.gain or 0 for one in alive.values()), default=0)
        least = max(POLICY.least_work, POLICY.near_the_best * best)
        return {at: one for at, one in alive.items() if one.gain is None or one.gain >= least}

    def to_test(self, number: int) -> list[int]:
        def wanted(one: Tested) -> int:
            return 2 if (one.gain or 0) >= _OBVIOUS or (one.ratios and not one.is_promising) else 3

        race = self.in_the_race(number) if self.repeats(number) < 6 else {}  # its baseline may keep failing
        return [at for at, one in race.items() if len(one.pairs) < wanted(one)]

    def winner(self, number: int) -> Patch | None:
        """The gentler and the earlier proposal wins, unless another is clearly faster."""
        ready = [one for one in self.tests(number) if one.checked.tier and len(one.pairs) > 1 and one.is_promising]
        worth = [(one.gain or 0) / one.price**2 / POLICY.price_of_a_setting**at for at, one in enumerate(ready)]
        return ready[worth.index(max(worth))].patch if ready else None

    # Rounds that confirm.

    def changes(self, number: int) -> list[Tested]:
        """Each against the whole patch without it."""
        patches, earlier = self.rounds[number].patches, self.latest_tests()
        return [
            self._tested(
                number,
                one,
                self._pairs(number, at if len(patches) > 1 else BASELINE, WHOLE),
                keeps_weights=earlier[one].checked.same_weights,
            )
            for at, one in enumerate(patches)
        ]

    def whole(self, number: int) -> Tested:
        changes = self.changes(number)
        if len(changes) == 1:
            return changes[0]
        tiers = [one.checked.tier or one.patch.allowed for one in changes]
        joined = functools.reduce(operator.add, self.rounds[number].patches)
        joined = replace(joined, allowed=max(tiers, key=lambda tier: tier.order), skips=None, may_round=False)
        return self._tested(number, joined, self._pairs(number, BASELINE, WHOLE))

    def to_confirm(self, number: int) -> list[int]:
        """The arms to run beside the whole patch. Those whose answer is clear drop out."""

        def is_open(one: Tested) -> bool:
            count, speedup = len(one.pairs), one.speedup
            if speedup is None or count != statistics.pairs_at_last_look(count):
                return True
            if one.is_proven:
                return speedup.high > _VAGUE * speedup.low and one.spent < _CHEAP_SECONDS and count < POLICY.looks[-1]
            futile = speedup.high < one.price or (speedup.value < one.price and count > POLICY.looks[0])
            return not (
                futile or count == POLICY.looks[-1] or (one.spent > _PATIENCE_SECONDS and count > POLICY.looks[2])
            )

        changes, whole = self.changes(number), self.whole(number)
        if any(one.checked.flaw for one in (whole, *changes)) or self.repeats(number) > POLICY.looks[-1] + 2:
            return []
        return [BASELINE] * is_open(whole) + [at for at, one in enumerate(changes) if len(changes) > 1 and is_open(one)]

    def to_drop(self, number: int) -> Patch | None:
        """One at a time: two can each be needless only because the other is there."""
        changes = self.changes(number)
        failing = [one for one in changes if one.checked.flaw] or [one for one in changes if not one.is_proven]
        if not failing and self.whole(number).checked.flaw:
            failing = [one for one in changes if not one.checked.same_weights] or changes
        return min(failing, key=lambda one: one.gain or 0).patch if failing else None

    def confirmed(self) -> int | None:
        """The latest round whose patch is proven, and of which each change has passed its check."""
        numbers = [number for number, one in enumerate(self.rounds) if one.diff is not None]
        good = (n for n in numbers if self.whole(n).is_proven and all(one.checked.tier for one in self.changes(n)))
        return max(good, default=None)
