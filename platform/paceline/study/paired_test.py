"""The one test of speed behind `diagnose`, `fix`, `tune` and `compare`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from paceline.analysis import statistics
from paceline.core.policy import POLICY, Policy
from paceline.core.values import Interval
from paceline.study.questions import Answer, Question, answer_for

# The numbers of pairs at which a test makes an interim analysis, and so may stop.
SCHEDULE = (3, 4, 6, 9, 14, 22)
LONG_SCHEDULE = (*SCHEDULE, 35, 55, 90, 150)  # to tell small differences
FEWEST_PAIRS = SCHEDULE[0]

# Stopping. The seconds are those of all the runs of one test.
WIDE_INTERVAL_RATIO = 3  # an interval this many times as high as it is low says little about the size of a gain
CHEAP_SECONDS = 15  # up to here, pairs are added just to narrow such an interval, or to rule a gain out
PATIENCE_SECONDS = 36  # for an estimate that falls short of the target
LAST_TEST_PAIRS = 6  # that such an estimate gets, whatever they cost, if no other candidate waits
MARGINAL_RATIO = 1.12  # an estimate this near to the target could take all of the budget to settle
MARGINAL_PATIENCE_SECONDS = 72
MARGINAL_PAIRS = 9  # that such an estimate gets, whatever they cost

_POWER_DEVIATIONS = 1.3  # to spare in a forecast, so that its number of pairs decides nine times in ten

RunT = TypeVar("RunT")


def pair_up(baseline: Mapping[int, RunT], candidate: Mapping[int, RunT]) -> list[tuple[RunT, RunT]]:
    """Pair the runs that have the same repeat or block number, in order. A run with no partner is left out."""
    return [(baseline[number], candidate[number]) for number in sorted(baseline.keys() & candidate.keys())]


def pairs_to_next_analysis(pairs: int, schedule: Sequence[int] = SCHEDULE) -> int:
    """Return how many more pairs the next interim analysis needs; 0 once the last is reached."""
    return min((count - pairs for count in schedule if count > pairs), default=0)


@dataclass(frozen=True)
class PairTimes:
    """The seconds that the baseline and the candidate took for equal work, in one block."""

    baseline: float
    candidate: float
    cost_seconds: float = 0.0  # of both runs, from start to end


class PairedTest:
    """A sequential test of whether a candidate is faster than its baseline.

    A machine's speed wanders, so two runs made at different times cannot be compared. The engine therefore runs
    baseline and candidate back to back on one node, in random order. Each such pair gives one sample, the log of
    the ratio of its times, and the speed-up is the mean of those with a t interval.

    Large gains should take few runs, so the test may stop early. Looking after every pair would find "gains" in
    noise, so it looks only at the numbers of pairs in its `schedule`. The allowed error is split equally among
    these interim analyses, and among the `family` of candidates that are tested together. The interval then holds
    however the test came to stop. With `schedule=None` the number of pairs was fixed beforehand, and all count.

    A command proposes the candidate and says, by a `Question`, which gain matters. The test is a pure function of
    the pairs so far, so a resumed study rebuilds it from its recordings:

        while count := PairedTest(GainsAtLeast(1.04), pairs).pairs_needed(seconds_left()):
            pairs += run_pairs(count)

    It judges speed only. Whether the candidate gives the same result is for `paceline.study.equivalence`.
    """

    def __init__(
        self,
        question: Question,
        pairs: Iterable[PairTimes] = (),
        *,
        family: int = 1,
        schedule: Sequence[int] | None = SCHEDULE,
    ) -> None:
        self.question = question
        self.pairs = tuple(pairs)
        self._schedule = schedule
        analyses = 1 if schedule is None else len(schedule)
        self._alpha = POLICY.error / analyses / family

    @cached_property
    def analysed(self) -> Sequence[PairTimes]:
        """The pairs up to the latest interim analysis. With later ones, the stopping rule could bias the interval."""
        if self._schedule is None:
            return self.pairs
        count = max((count for count in self._schedule if count <= len(self.pairs)), default=0)
        return self.pairs[:count]

    @property
    def baseline_seconds(self) -> list[float]:
        return [pair.baseline for pair in self.analysed]

    @property
    def candidate_seconds(self) -> list[float]:
        return [pair.candidate for pair in self.analysed]

    @property
    def spent_seconds(self) -> float:
        return sum(pair.cost_seconds for pair in self.pairs)

    @property
    def _analysed_seconds(self) -> float:
        """The cost up to the latest analysis. Stopping goes by this, so that a test never ends between two."""
        return sum(pair.cost_seconds for pair in self.analysed)

    @cached_property
    def speedup(self) -> Interval | None:
        """The candidate's speed over the baseline's. None before the first interim analysis."""
        return statistics.speedup(self.baseline_seconds, self.candidate_seconds, self._alpha)

    @cached_property
    def policy(self) -> Policy:
        """The thresholds for the noise of these very pairs."""
        return Policy.for_times(self.baseline_seconds, self.candidate_seconds)

    @property
    def is_proven(self) -> bool:
        """Whether the speed-up meets the question's target."""
        return self.speedup is not None and self.question.target(self.policy).is_met_by(self.speedup)

    @property
    def answer(self) -> Answer:
        return answer_for(self.speedup, self.policy)

    @property
    def is_answered(self) -> bool:
        return self.speedup is not None and self.question.is_answered(self.speedup, self.policy)

    @property
    def pairs_to_next_analysis(self) -> int:
        return pairs_to_next_analysis(len(self.pairs), self._schedule or ())

    @property
    def is_settled(self) -> bool:
        """Whether more pairs would be wasted."""
        if self.speedup is None:
            return False
        if not self.pairs_to_next_analysis:
            return True
        if self.is_answered:
            return not self._is_worth_narrowing(self.speedup)
        return self._is_futile(self.speedup)

    def pairs_needed(self, seconds_left: float = math.inf, first_pair_seconds: float = 0.0) -> int:
        """Return the pairs to run next: 0 if the test is settled, or the time would not reach the next analysis.

        `first_pair_seconds` is a guess at the cost of a pair, for as long as none has been run.
        """
        if self.is_settled:
            return 0
        pair_seconds = self.spent_seconds / len(self.pairs) if self.pairs else first_pair_seconds
        count = self.pairs_to_next_analysis
        return count if count * pair_seconds < seconds_left else 0

    def forecast_pairs(self, more_than: int) -> int | None:
        """Forecast the pairs in all that would tell the speed-up from the target's bound, by the noise so far.

        It is None if the two lie so close that no analysis after `more_than` pairs would.
        """
        later = [count for count in self._schedule or () if count > max(len(self.pairs), more_than)]
        if len(self.pairs) < FEWEST_PAIRS:
            return min(later, default=None)
        log_ratios = np.log([pair.baseline / pair.candidate for pair in self.pairs])
        distance = abs(log_ratios.mean() - math.log(self.question.target(self.policy).bound))
        for count in later:
            deviations = statistics.t_quantile(count - 1, self._alpha) + _POWER_DEVIATIONS
            if deviations * log_ratios.std(ddof=1) / math.sqrt(count) < distance:
                return count
        return None

    def _is_worth_narrowing(self, speedup: Interval) -> bool:
        """One more pair after the first analysis about halves the interval. Later ones do far less."""
        is_wide = speedup.high > WIDE_INTERVAL_RATIO * speedup.low
        is_first = len(self.analysed) <= FEWEST_PAIRS
        return self.question.reports_gain and is_wide and is_first and self._analysed_seconds < CHEAP_SECONDS

    def _is_futile(self, speedup: Interval) -> bool:
        """Whether to give up with no answer. That can miss a gain, but never prove a false one."""
        question, spent = self.question, self._analysed_seconds
        if not question.gives_up or question.is_nearly_answered(speedup, self.policy):
            return False
        target = question.target(self.policy)
        estimate_is_low = len(self.analysed) > FEWEST_PAIRS and speedup.value < target.bound
        if speedup.high < target.gain or estimate_is_low:
            return not (question.values_a_no() and spent < CHEAP_SECONDS)
        if speedup.value < target.gain:
            return spent > PATIENCE_SECONDS and (question.shares_budget or len(self.analysed) >= LAST_TEST_PAIRS)
        if not question.shares_budget:
            return False
        is_marginal = speedup.value < MARGINAL_RATIO * target.gain
        return is_marginal and len(self.analysed) >= MARGINAL_PAIRS and spent > MARGINAL_PATIENCE_SECONDS


class SinglePairTest(PairedTest):
    """Two runs that were made apart, such as two real trainings. They give a ratio, with NaN for its interval."""

    @cached_property
    def speedup(self) -> Interval | None:
        if not self.pairs:
            return None
        return Interval(self.pairs[0].baseline / self.pairs[0].candidate, math.nan, math.nan)
