"""`compare --fail-if-slower`: a comparison that passes only once it has shown that no arm is that much slower."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paceline.analysis import statistics
from paceline.analysis.measurement import Measurement, basis_for, seconds_for
from paceline.commands.compare.comparison import (
    NOTABLE_SECONDS,
    ArmPlan,
    CompareLabels,
    ComparePlan,
    Comparison,
    answer_for,
)
from paceline.core.policy import POLICY
from paceline.core.values import StrEnum
from paceline.probe.events import EpochEnd
from paceline.storage.recording.recording import Recording
from paceline.study.arm import Answer

# A long script is cut to leave room for so many. To show that two rates are alike takes many pairs.
_ROUNDS_FOR_A_PASS = 24
_ROUNDS_OF_AN_EPOCH = 12  # that a suggested budget has room for
_SHORTEST_RUN = 3  # steps
_START_SECONDS = 15  # of a study, with its conclusion
_POWER = 1.3  # deviations to spare, so that a suggested budget decides nine times in ten


class GateVerdict(StrEnum):
    PASSED = "passed"
    UNDECIDED = "undecided"
    FAILED = "failed"

    @property
    def exit_code(self) -> int:
        return {GateVerdict.PASSED: 0, GateVerdict.FAILED: 1, GateVerdict.UNDECIDED: 3}[self]


class Doubt(StrEnum):
    """Why an arm has neither passed nor failed."""

    UNMEASURED = "unmeasured"  # it has no runs to go by, or its setting had no effect
    BLOCKED = "blocked"  # its steps, or a set-up that seems slower, waited on a blocked call
    SHORT = "short"  # its runs end before an epoch does, or after too few steps
    NOISE = "noise"


@dataclass(frozen=True)
class EpochSurvey:
    """An arm's first run, which has looked for an epoch's end."""

    run: Measurement
    end: EpochEnd | None

    @property
    def period(self) -> int | None:
        return self.end.steps - 1 if self.end and self.end.seen else None

    @property
    def steps_needed(self) -> int | None:
        """For a run that can pass. None if nothing tells."""
        if self.end is not None and (self.end.seen or self.end.steps > self.run.steps):
            return max(self.end.steps, POLICY.fewest_steps)
        return self.run.steps if self.run.whole else None

    def seconds_for(self, steps: int) -> float:
        return self.run.info.seconds + self.run.seconds * (steps - self.run.steps) / (self.run.steps - 1)


class Gate(Comparison):
    """Its first round is a survey, unless all runs are whole anyway."""

    looks = (2, *POLICY.comparison_looks)  # two pairs of long runs can show a large loss

    def __init__(self, plan: ComparePlan, arms: Sequence[ArmPlan]) -> None:
        super().__init__(plan, arms)
        self.surveys: dict[int, EpochSurvey] = {}
        self._limit = 1 / (1 + (plan.fail_if_slower or 0) / 100)

    def _keep(self, labels: CompareLabels, run: Measurement, recording: Recording) -> None:
        if labels.survey:
            self.surveys[labels.arm] = EpochSurvey(run, next(reversed(recording.events(EpochEnd)), None))
            self.cut.append(run)
        else:
            super()._keep(labels, run, recording)

    def fall_back_on_survey(self) -> None:
        """So that a study which has ended after its survey can be read. That makes no pair."""
        if 0 in self.surveys and not any(self.runs):
            self.runs[0][0] = self.surveys[0].run

    def _cost(self, lengths: Sequence[int]) -> float:
        return sum(survey.seconds_for(lengths[arm]) for arm, survey in self.surveys.items())

    def _whole_epochs(self, steps: int) -> list[int]:
        """For each arm, so many steps or a little more: an epoch's end then weighs as it does in the whole training."""
        periods = [self.surveys[arm].period if arm in self.surveys else None for arm in range(len(self.arms))]
        return [math.ceil((steps - 1) / period) * period + 1 if period else steps for period in periods]

    def choose_lengths(self, most_steps: int | None, seconds_left: float) -> list[int] | None:
        """The steps of each arm's runs; None for whole runs. Runs that are too short to pass can still fail."""
        surveys = list(self.surveys.values())
        cut = [survey.run.steps for survey in surveys if not survey.run.whole]
        reached = min(cut or [survey.run.steps for survey in surveys])
        # What has made a survey slow may lie in its last steps or in its ending.
        may_shorten = not self._has_slow_survey() and all(survey.period for survey in surveys)
        rounds = self.plan.repeats or _ROUNDS_FOR_A_PASS
        if not cut and (not may_shorten or self._fits([reached] * len(self.arms), rounds, seconds_left)):
            return None
        if all(survey.period or survey.run.whole for survey in surveys):
            longest = max(survey.period or 1 for survey in surveys)
            fewest = max(survey.steps_needed or 0 for survey in surveys)
            steps = reached
            while may_shorten and steps > fewest and not self._fits([steps] * len(self.arms), rounds, seconds_left):
                steps = int(0.9 * steps)
            lengths = self._whole_epochs(max((steps - 1) // longest * longest + 1, fewest))
            if max(lengths) <= (most_steps or math.inf) + longest and self._fits(lengths, self.looks[0], seconds_left):
                return lengths
        steps = min(reached, most_steps or reached)
        while steps > _SHORTEST_RUN and not self._fits([steps] * len(self.arms), self.looks[2], seconds_left):
            steps = int(0.9 * steps)
        return [max(steps, _SHORTEST_RUN)] * len(self.arms)

    def _has_slow_survey(self) -> bool:
        paces = {arm: survey.run.info.seconds / survey.run.steps for arm, survey in self.surveys.items()}
        return 0 in paces and paces[0] / max(paces.values()) < self._limit

    def _fits(self, lengths: Sequence[int], rounds: int, seconds_left: float) -> bool:
        return rounds * self._cost(lengths) < seconds_left

    def _round_seconds(self) -> float:
        """The survey's runs had another length."""
        if not self.surveys:
            return super()._round_seconds()
        return sum(sum(run.info.seconds for run in runs.values()) / len(runs) for runs in self.runs if runs)

    def _covers_an_epoch(self, arm: int) -> bool:
        needed = self.surveys[arm].steps_needed if arm in self.surveys and self.surveys[arm].period else None
        return all(run.whole or run.steps >= (needed or math.inf) for run in self.runs[arm].values())

    def _with_outside(self, arm: int) -> tuple[list[float], list[float]] | None:
        times = self.with_outside(arm)
        return times[:2] if times and times[2] and np.median(times[2]) > NOTABLE_SECONDS else None

    def check(self, arm: int) -> GateVerdict:
        if self.failures(arm) or self._stepless[arm]:
            return GateVerdict.FAILED if not self.failures(0) or not self.runs[arm] else GateVerdict.UNDECIDED
        times = None if self.has_blocked(arm) else self._with_outside(arm)
        for speedup in filter(None, [self.speedup(arm), times and self._interval(*times)]):
            if answer_for(speedup) == Answer.SLOWER and speedup.value < self._limit:
                return GateVerdict.FAILED
        return GateVerdict.UNDECIDED if self.doubt(arm) else GateVerdict.PASSED

    def doubt(self, arm: int) -> Doubt | None:
        before, after = self.pairs(arm)
        if self.idle_settings(arm) or self.plan.stored or self.failures(arm) or self.failures(0):
            return Doubt.UNMEASURED
        if any(run.blocked_steps for run in (*before, *after)):
            return Doubt.BLOCKED
        if not (self._covers_an_epoch(0) and self._covers_an_epoch(arm)):
            return Doubt.SHORT
        if (speedup := self.speedup(arm)) is None or speedup.low < self._limit:
            return Doubt.NOISE
        times = self._with_outside(arm)
        if times is None or ((whole := self._interval(*times)) and whole.low >= self._limit):
            return None
        return Doubt.BLOCKED if self.has_blocked(arm) else Doubt.NOISE

    def _is_clear(self, arm: int) -> bool:
        """Whether more pairs would not change its check."""
        check, speedup = self.check(arm), self.speedup(arm)
        if self.idle_settings(arm) or check == GateVerdict.PASSED:
            return True
        if self.failures(arm) or self.failures(0):
            return check == GateVerdict.FAILED or len(self.pairs(arm)[0]) >= self.looks[1]
        if check == GateVerdict.FAILED:  # one that may yet lie within the limit is measured further
            times = self._with_outside(arm)
            return any(found.high < self._limit for found in (speedup, times and self._interval(*times)) if found)
        return self.doubt(arm) != Doubt.NOISE and speedup is not None and speedup.low >= self._limit

    def steps_needed(self) -> int | None:
        """For runs that include an epoch's end."""
        needed = [survey.steps_needed for survey in self.surveys.values()]
        return max(filter(None, needed)) if needed and None not in needed else None

    def surveyed_speedup(self, arm: int) -> float | None:
        """From the one pair that has reached an epoch's end. It is a hint, since its lines were traced."""
        surveys = [self.surveys.get(side) for side in (0, arm)]
        runs = [survey.run for survey in surveys if survey and survey.period]
        if len(runs) < len(surveys):
            return None
        basis = basis_for(runs[:1], runs[1:])
        return seconds_for(runs[0], basis) / seconds_for(runs[1], basis)

    def budget_for_an_epoch(self) -> float | None:
        """Of a new study."""
        steps = self.steps_needed()
        return steps and _START_SECONDS + _ROUNDS_OF_AN_EPOCH * self._cost([steps] * len(self.arms))

    def pairs_needed(self, arm: int) -> int | None:
        """By the noise so far. None if the arm lies so near the limit that no number of pairs would tell."""
        before, after = self._with_outside(arm) or self._times(arm)
        later = [look for look in self.looks if look > max(len(before), self.looks[2])]
        if len(before) < self.looks[1]:
            return later[0]
        logs = np.log(np.divide(before, after))
        distance, alpha = (
            abs(logs.mean() - math.log(self._limit)),
            POLICY.error / len(self.looks) / (len(self.arms) - 1),
        )
        for pairs in later:
            if (statistics.t_quantile(pairs - 1, alpha) + _POWER) * logs.std(ddof=1) / math.sqrt(pairs) < distance:
                return pairs
        return None

    def budget_for(self, pairs: int) -> float:
        """Of this study, in all."""
        each = self._round_seconds() or sum(survey.run.info.seconds for survey in self.surveys.values())
        return _START_SECONDS + self._spent + 1.3 * each * max(1, pairs - len(self.runs[0]))
