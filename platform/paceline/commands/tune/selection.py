"""Choose the winner of a `tune`. The best of many noisy trials is partly luck.

So the leaders run again, the best is tried without each of its settings, and what is left meets the script afresh.
"""

import math
from collections import Counter
from collections.abc import Iterable

from paceline.analysis import statistics
from paceline.commands.tune.space import changes_arithmetic
from paceline.commands.tune.trials import Stage, State, TrialRun, Trials
from paceline.core.change import NO_CHANGE, Change
from paceline.core.policy import POLICY, Policy
from paceline.core.values import Interval
from paceline.study.arm import Arm

_SHORT_SECONDS = 3  # such runs are noisy and cheap, so the choice gets more of them
_CONTENDING = 0.3  # after n rounds, a leader goes on if it is within this share, over the root of n, of the best
_VAGUE, _CHEAP_SECONDS = 1.7, 15  # a winning interval wider than this is refined, while that is cheap


class Selection:
    def __init__(self, trials: Trials) -> None:
        self._trials, self._look = trials, trials.look
        short = self._look.seconds < _SHORT_SECONDS
        self._leaders, self._most_selections, self.trims = (5, 8, 6) if short else (3, 2, 3)

    def seconds_needed(self, budget: float | None) -> float:
        look = self._look
        best = look.info.seconds - look.seconds + 0.3 + min(self._trials.seconds_for_best(), look.seconds)
        return min(POLICY.looks[0] * (look.info.seconds + best) + 2 * self._leaders * best, (budget or math.inf) / 2)

    def _price(self, names: Iterable[str]) -> float:
        """The gain that changing these settings has to earn."""
        risky = [changes_arithmetic(name, self._look.info.placeholders) for name in names]
        return math.prod(POLICY.price_of_new_arithmetic if one else POLICY.price_of_a_setting for one in risky)

    def leaders(self) -> dict[Change, float]:
        """The trials worth measuring again, with their speed-ups: the fastest, and the simplest near them."""
        complete = [one for one in self._trials.judged() if one.state == State.COMPLETE and one.change]
        gains = [one for one in complete if one.speedup > POLICY.price_of_a_setting]
        gains.sort(key=lambda one: -one.speedup / self._price(one.change))
        near = [one for one in gains if one.speedup > POLICY.near_the_best * gains[0].speedup]
        return {
            one.change: one.speedup
            for one in [*near[: self._leaders], *sorted(near, key=lambda one: len(one.change))[:1]]
        }

    def _runs(self, stage: Stage, change: Change, of: Change = NO_CHANGE) -> dict[int, TrialRun]:
        """By round."""
        wanted = len(self._trials.by_number), change, of
        runs = (
            one for one in self._trials.runs[stage] if (one.labels.after, one.labels.change, one.labels.of) == wanted
        )
        return {one.labels.round: one for one in runs if not one.cut}

    def rounds(self, stage: Stage) -> set[int]:
        return {
            one.round for one in self._trials.begun if (one.role, one.after) == (stage, len(self._trials.by_number))
        }

    def contenders(self) -> list[Change]:
        """The leaders that further runs have not left behind, the best first."""
        speedups = {
            change: [first, *map(self._trials.speedup, self._runs(Stage.SELECT, change).values())]
            for change, first in self.leaders().items()
        }
        rounds = max(map(len, speedups.values()), default=1) - 1
        worth = {
            one: statistics.geometric_mean(seen) / self._price(one)
            for one, seen in speedups.items()
            if len(seen) > rounds
        }
        share = 1 - _CONTENDING / math.sqrt(rounds) if rounds > 1 else 0
        return [one for one in sorted(worth, key=lambda one: -worth[one]) if worth[one] >= share * max(worth.values())]

    def round_to_select(self) -> int | None:
        """The next, if there is still a choice to make."""
        done = len(self.rounds(Stage.SELECT))
        return done if done < self._most_selections and len(self.contenders()) > 1 else None

    def simpler_than(self, change: Change) -> list[Change]:
        """It without each of its settings, unless a trial has already shown that to be far worse."""
        trials = self._trials.judged()
        near = POLICY.near_the_best * max((one.speedup for one in trials if one.state == State.COMPLETE), default=0)
        worse = [one.change for one in trials if one.state != State.COMPLETE or one.speedup < near]
        return [one for one in map(change.without, change) if one and one not in worse]

    def _trimmed(self, change: Change) -> Change | None:
        """One setting at a time: two can each be needless only because the other is there."""

        def rates(tried: Change) -> dict[int, float]:
            runs = self._runs(Stage.TRIM, tried, change).items()
            return {number: self._trials.rate(one) for number, one in runs if self._trials.is_feasible(one)}

        whole, worths = rates(change), {}
        for name in change:
            ratios = [rate / whole[number] for number, rate in rates(change.without(name)).items() if number in whole]
            if len(ratios) == self.trims:
                worths[name] = self._price([name]) * statistics.geometric_mean(ratios)
        needless = max(worths, key=worths.__getitem__, default=None)
        return change.without(needless) if needless is not None and worths[needless] > 1 else None

    def candidate(self) -> Change:
        """The best of the leaders, less the settings that it does as well without."""
        change = next(iter(self.contenders()), NO_CHANGE)
        while (simpler := self._trimmed(change)) is not None:
            change = simpler
        return change

    def pairs(self) -> list[tuple[TrialRun, TrialRun]]:
        before, candidate = self._runs(Stage.CONFIRM, NO_CHANGE), self.candidate()
        after = self._runs(Stage.CONFIRM, candidate) if candidate else {}
        return [(before[number], after[number]) for number in sorted(before.keys() & after.keys())]

    def confirmed(self) -> tuple[Interval | None, Policy]:
        """The candidate's speed-up on fresh pairs, and the policy for their noise."""
        pairs = self.pairs()
        before, after = ([1 / self._trials.rate(pair[side]) for pair in pairs] for side in (0, 1))
        return statistics.sequential_speedup(before, after), Policy.for_times(before, after)

    def patch_gain(self) -> Interval | None:
        """Of the candidate written as code, if that gains too, makes the same steps and keeps the loss."""
        patched, pairs = self._runs(Stage.PATCHED, self.candidate()), self.pairs()
        runs = [(before, own, patched[own.labels.round]) for before, own in pairs if own.labels.round in patched]
        trials = self._trials
        for _, own, run in runs:
            drifts = trials.plan.same_result and (trials.loss_drift(run) or 0) > 0
            if run.steps != own.steps or drifts or not trials.is_feasible(run):
                return None
        before_times, after_times = ([1 / trials.rate(one[side]) for one in runs] for side in (0, 2))
        gain = statistics.sequential_speedup(before_times, after_times)
        whole = self.confirmed()[0]
        enough = (
            gain
            and whole
            and gain.low > POLICY.different
            and gain.value - 1 >= POLICY.near_the_best * (whole.value - 1)
        )
        return gain if enough and len(runs) == len(pairs) else None

    def wins(self) -> bool:
        speedup, policy = self.confirmed()
        if self._trials.plan.same_result and any((self._trials.loss_drift(run) or 0) > 0 for _, run in self.pairs()):
            return False
        return speedup is not None and speedup.value >= policy.winning_gain and speedup.low > policy.negligible_gain

    def rounds_to_confirm(self, seconds_left: float) -> range:
        pairs, (speedup, policy), rounds = self.pairs(), self.confirmed(), self.rounds(Stage.CONFIRM)
        spent = sum(one.info.seconds for pair in pairs for one in pair)
        if speedup is not None:
            precise = speedup.high < _VAGUE * speedup.low or spent > _CHEAP_SECONDS
            futile = (speedup.value if len(pairs) >= policy.looks[2] else speedup.high) < policy.winning_gain
            if futile or (self.wins() and precise):
                return range(0)
        begun, wanted = max(rounds, default=-1) + 1, statistics.pairs_to_next_look(len(pairs))
        cost = spent / len(pairs) if pairs else self._look.info.seconds
        possible = self.candidate() and wanted * cost < seconds_left and len(rounds) - len(pairs) < 3
        return range(begun, begun + wanted if possible else 0)

    def arms(self) -> list[Arm]:
        """The script as it is, and the candidate if it was put to fresh runs."""
        if not (pairs := self.pairs()):
            return [self._arm(self._trials.baselines(), None)]
        return [
            self._arm([pair[0] for pair in pairs], None),
            self._arm([pair[1] for pair in pairs], self.confirmed()[0]),
        ]

    def _arm(self, runs: list[TrialRun], speedup: Interval | None) -> Arm:
        shape = Counter(one.shape for one in runs).most_common(1)[0][0]
        typical = next(one for one in runs if one.shape == shape)
        rate = statistics.geometric_mean([self._trials.rate(one) for one in runs])
        return Arm(
            name=str(typical.labels.change),
            runs=len(runs),
            shape=shape,
            slowdown=typical.slowdown,
            rate=rate if typical.counted else typical.guessed_rate,
            step_ms=1000 * typical.batch / rate,
            speedup=speedup,
            settings=typical.labels.change,
            step_curve=tuple(map(tuple, typical.curve[:2].tolist())),
        )
