"""The questions that a `PairedTest` can answer. Each says which gain matters, and what counts as an answer."""

import math
from dataclasses import dataclass
from typing import ClassVar

from paceline.core.policy import POLICY, GainTarget, Policy
from paceline.core.values import Interval, StrEnum


class Answer(StrEnum):
    """How a candidate's speed compares with the baseline's."""

    FASTER = "faster"
    SLOWER = "slower"
    SAME = "the same"
    UNDECIDED = "undecided"


def answer_for(speedup: Interval | None, policy: Policy = POLICY) -> Answer:
    if speedup is None:
        return Answer.UNDECIDED
    low, high = speedup.low, speedup.high
    if math.isnan(low):  # a single pair has no interval, so allow for all that one run can wander
        low, high = speedup.value / policy.beyond_noise, speedup.value * policy.beyond_noise
    if low >= 1 / policy.alike and high <= policy.alike:
        return Answer.SAME
    if low > policy.different:
        return Answer.FASTER
    if high < 1 / policy.different:
        return Answer.SLOWER
    return Answer.UNDECIDED


class Question:
    """What a command wants to know about a candidate. By default: does it meet the target?"""

    gives_up: ClassVar[bool] = True  # once no gain is in sight
    shares_budget: ClassVar[bool] = True  # other candidates wait, so a doubtful one gets limited time
    reports_gain: ClassVar[bool] = True  # so a very wide interval is worth narrowing

    def target(self, policy: Policy) -> GainTarget:
        """Return the gain that counts as proven at this level of noise."""
        raise NotImplementedError

    def is_answered(self, speedup: Interval, policy: Policy) -> bool:
        return self.target(policy).is_met_by(speedup)

    def is_nearly_answered(self, speedup: Interval, policy: Policy) -> bool:
        """Whether a few more pairs will give an answer, although the target is out of reach."""
        return False

    def values_a_no(self) -> bool:
        """Whether it is worth cheap pairs to show that there is no gain."""
        return False


@dataclass(frozen=True)
class GainsAtLeast(Question):
    """Is the candidate certainly faster, and by `min_gain`?"""

    min_gain: float

    def target(self, policy: Policy) -> GainTarget:
        return GainTarget(self.min_gain, policy.certain_gain)


class ShowsInARerun(Question):
    """Is the gain so far beyond the noise that the user would see it in one rerun? It is a study's last test."""

    shares_budget = False

    def target(self, policy: Policy) -> GainTarget:
        return GainTarget(policy.winning_gain, policy.negligible_gain)


@dataclass(frozen=True)
class ProvesCause(Question):
    """Does an intervention gain enough to prove its cause? A certain small gain, or none, is an answer too."""

    can_rule_out: bool = True  # False if a lack of gain would not clear the cause

    def target(self, policy: Policy) -> GainTarget:
        return policy.proving_target

    def is_answered(self, speedup: Interval, policy: Policy) -> bool:
        if policy.is_small_gain(speedup):
            return speedup.high < policy.proving_gain
        return policy.proving_target.is_met_by(speedup) or policy.is_negligible(speedup)

    def is_nearly_answered(self, speedup: Interval, policy: Policy) -> bool:
        # On a quiet machine a few more pairs make even a small gain certain.
        return policy.is_quiet and speedup.value >= policy.negligible_gain and not policy.is_small_gain(speedup)

    def values_a_no(self) -> bool:
        return self.can_rule_out


class Differs(Question):
    """Is the candidate faster, slower or the same?"""

    gives_up = False

    def target(self, policy: Policy) -> GainTarget:
        return GainTarget(policy.different, policy.different)

    def is_answered(self, speedup: Interval, policy: Policy) -> bool:
        return answer_for(speedup, policy) != Answer.UNDECIDED


@dataclass(frozen=True)
class NoSlowerThan(Question):
    """Does the candidate keep at least `limit` times the baseline's speed?"""

    gives_up = False
    reports_gain = False

    limit: float

    def target(self, policy: Policy) -> GainTarget:
        return GainTarget(self.limit, self.limit)

    def fails(self, speedup: Interval | None) -> bool:
        """Whether the candidate is certainly slower, and by its estimate beyond the limit."""
        return speedup is not None and answer_for(speedup) == Answer.SLOWER and speedup.value < self.limit

    def is_answered(self, speedup: Interval, policy: Policy) -> bool:
        if self.fails(speedup):
            return speedup.high < self.limit  # a failure that may yet lie within the limit is measured further
        return self.target(policy).is_met_by(speedup)
