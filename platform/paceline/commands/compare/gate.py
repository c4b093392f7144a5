"""`compare --fail-if-slower`: a comparison that passes only once it has shown that no arm is that much slower."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paceline.analysis.measurement import Measurement, basis_for, seconds_for
from paceline.commands.compare.comparison import Comparison
from paceline.commands.compare.plan import ArmPlan, CompareLabels, ComparePlan
from paceline.core.policy import POLICY
from paceline.core.values import StrEnum
from paceline.probe.events import EpochEnd
from paceline.storage.recording.recording import Recording
from paceline.study.costs import NOTABLE_EXTRA_SECONDS
from paceline.study.paired_test import FEWEST_PAIRS, LONG_SCHEDULE, PairedTest
from paceline.study.questions import NoSlowerThan

# The rounds that a long script is cut to leave room for. To show that two rates are alike takes many pairs.
_ROUNDS_FOR_A_PASS = 24
_ROUNDS_FOR_A_FAILURE = 4  # where the runs are too short to pass anyway
_ROUNDS_OF_AN_EPOCH = 12  # that a suggested budget has room for
_SHORTEST_RUN_STEPS = 3
_SHORTENING = 0.9  # of the steps, at each try to fit the budget
_START_SECONDS = 15  # of a study, with its conclusion
_BUDGET_MARGIN = 1.3  # on the cost of the rounds so far


class GateVerdict(StrEnum):
    """The result of the check, from the best to the worst."""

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
        """The steps of an epoch, if its end was seen."""
        return self.end.steps - 1 if self.end and self.end.seen else None

    @property
    def steps_needed(self) -> int | None:
        """The steps of a run that can pass. None if nothing tells."""
        if self.end is not None and (self.end.seen or self.end.steps > self.run.steps):
            return max(self.end.steps, POLICY.fewest_steps)
        return self.run.steps if self.run.whole else None

    def seconds_for(self, steps: int) -> float:
        """Return what a run of so many steps would take."""
        return self.run.info.seconds + self.run.seconds * (steps - self.run.steps) / (self.run.steps - 1)


class Gate(Comparison):
    """A comparison that asks whether any arm is slower than a limit.

    A slowdown can hide at an epoch's end, in evaluation or saving, so only runs that include one can pass. The
    first round is a survey that looks for it, unless all runs are whole anyway.
    """

    schedule = (2, *LONG_SCHEDULE)  # two pairs of long runs can show a large loss
    question: NoSlowerThan

    def __init__(self, plan: ComparePlan, arms: Sequence[ArmPlan]) -> None:
        super().__init__(plan, arms)
        self.question = NoSlowerThan(1 / (1 + (plan.fail_if_slower or 0) / 100))
        self.surveys: dict[int, EpochSurvey] = {}

    def _keep(self, labels: CompareLabels, run: Measurement, recording: Recording) -> None:
        if labels.survey:
            ends = recording.events(EpochEnd)
            self.surveys[labels.arm] = EpochSurvey(run, ends[-1] if ends else None)
            self.cut.append(run)
        else:
            super()._keep(labels, run, recording)

    def fall_back_on_survey(self) -> None:
        """Let a study that has ended after its survey be read. The survey's run makes no pair."""
        if 0 in self.surveys and not any(self.runs):
            self.runs[0][0] = self.surveys[0].run

    # The length of the runs.

    def choose_lengths(self, most_steps: int | None, seconds_left: float) -> list[int] | None:
        """Return the steps of each arm's runs, or None for whole runs. Runs too short to pass can still fail."""
        surveys = list(self.surveys.values())
        cut_steps = [survey.run.steps for survey in surveys if not survey.run.whole]
        reached = min(cut_steps or [survey.run.steps for survey in surveys])
        # What has made a survey slow may lie in its last steps or in its ending.
        may_shorten = not self._has_slow_survey() and all(survey.period for survey in surveys)
        rounds = self.plan.repeats or _ROUNDS_FOR_A_PASS
        if not cut_steps and (not may_shorten or self._fits(self._for_all_arms(reached), rounds, seconds_left)):
            return None
        if all(survey.period or survey.run.whole for survey in surveys):
            longest_epoch = max(survey.period or 1 for survey in surveys)
            fewest = max(survey.steps_needed or 0 for survey in surveys)
            steps = self._shortened(reached, fewest, rounds, seconds_left) if may_shorten else reached
            lengths = self._whole_epochs(max((steps - 1) // longest_epoch * longest_epoch + 1, fewest))
            is_allowed = max(lengths) <= (most_steps or math.inf) + longest_epoch
            if is_allowed and self._fits(lengths, self.schedule[0], seconds_left):
                return lengths
        steps = min(reached, most_steps or reached)
        steps = self._shortened(steps, _SHORTEST_RUN_STEPS, _ROUNDS_FOR_A_FAILURE, seconds_left)
        return self._for_all_arms(max(steps, _SHORTEST_RUN_STEPS))

    def _for_all_arms(self, steps: int) -> list[int]:
        return [steps] * len(self.arms)

    def _shortened(self, steps: int, fewest: int, rounds: int, seconds_left: float) -> int:
        """Reduce the steps until so many rounds fit the time, or they have fallen to about `fewest`."""
        while steps > fewest and not self._fits(self._for_all_arms(steps), rounds, seconds_left):
            steps = int(_SHORTENING * steps)
        return steps

    def _whole_epochs(self, steps: int) -> list[int]:
        """Round the steps up to each arm's epochs: an epoch's end then weighs as it does in the whole training."""
        lengths = []
        for arm in range(len(self.arms)):
            period = self._period(arm)
            lengths.append(math.ceil((steps - 1) / period) * period + 1 if period else steps)
        return lengths

    def _period(self, arm: int) -> int | None:
        return self.surveys[arm].period if arm in self.surveys else None

    def _has_slow_survey(self) -> bool:
        step_seconds = {arm: survey.run.info.seconds / survey.run.steps for arm, survey in self.surveys.items()}
        return 0 in step_seconds and step_seconds[0] / max(step_seconds.values()) < self.question.limit

    def _seconds_for_round(self, lengths: Sequence[int]) -> float:
        return sum(survey.seconds_for(lengths[arm]) for arm, survey in self.surveys.items())

    def _fits(self, lengths: Sequence[int], rounds: int, seconds_left: float) -> bool:
        return rounds * self._seconds_for_round(lengths) < seconds_left

    def _round_seconds(self) -> float:
        if not self.surveys:
            return super()._round_seconds()
        # Leave out the survey, whose runs had another length.
        return sum(sum(run.info.seconds for run in runs.values()) / len(runs) for runs in self.runs if runs)

    # The check.

    def _covers_an_epoch(self, arm: int) -> bool:
        needed = self.surveys[arm].steps_needed if self._period(arm) else None
        return all(run.whole or run.steps >= (needed or math.inf) for run in self.runs[arm].values())

    def _whole_run_test(self, arm: int) -> PairedTest | None:
        """Return the test with set-up and ending counted, if those take the arm notably longer."""
        whole = self.whole_run_times(arm)
        if whole is None or np.median(whole.extra_seconds) <= NOTABLE_EXTRA_SECONDS:
            return None
        return whole.test

    def _failing_tests(self, arm: int) -> list[PairedTest]:
        whole = None if self.has_blocked(arm) else self._whole_run_test(arm)
        return [test for test in (self.test(arm), whole) if test is not None and self.question.fails(test.speedup)]

    def check(self, arm: int) -> GateVerdict:
        if self.failures(arm) or self._stepless[arm]:
            both_are_flaky = self.failures(0) and self.runs[arm]
            return GateVerdict.UNDECIDED if both_are_flaky else GateVerdict.FAILED
        if self._failing_tests(arm):
            return GateVerdict.FAILED
        return GateVerdict.UNDECIDED if self.doubt(arm) else GateVerdict.PASSED

    def worst_check(self) -> GateVerdict:
        checks = [self.check(arm) for arm in range(1, len(self.arms))]
        return max(checks, key=list(GateVerdict).index, default=GateVerdict.UNDECIDED)

    def doubt(self, arm: int) -> Doubt | None:
        """Return what keeps an arm from passing, if anything does."""
        if self.idle_settings(arm) or self.plan.stored or self.failures(arm) or self.failures(0):
            return Doubt.UNMEASURED
        before, after = self.pairs(arm)
        if any(run.blocked_steps for run in (*before, *after)):
            return Doubt.BLOCKED
        if not (self._covers_an_epoch(0) and self._covers_an_epoch(arm)):
            return Doubt.SHORT
        if not self.test(arm).is_proven:
            return Doubt.NOISE
        whole = self._whole_run_test(arm)
        if whole is None or whole.is_proven:
            return None
        return Doubt.BLOCKED if self.has_blocked(arm) else Doubt.NOISE

    def _is_settled(self, arm: int) -> bool:
        """Whether more pairs would not change the arm's check."""
        check = self.check(arm)
        if self.idle_settings(arm) or check == GateVerdict.PASSED:
            return True
        if self.failures(arm) or self.failures(0):
            return check == GateVerdict.FAILED or len(self.test(arm).pairs) >= FEWEST_PAIRS
        if check == GateVerdict.FAILED:
            return any(test.is_settled for test in self._failing_tests(arm))
        return self.doubt(arm) != Doubt.NOISE and self.test(arm).is_proven

    # What would decide it.

    def steps_needed(self) -> int | None:
        """Return the steps of runs that include an epoch's end, if every survey tells."""
        needed = [survey.steps_needed for survey in self.surveys.values()]
        if not needed or None in needed:
            return None
        return max(filter(None, needed))

    def surveyed_speedup(self, arm: int) -> float | None:
        """Return the speed-up in the one pair that reached an epoch's end: a hint, since its lines were traced."""
        if not self._period(0) or not self._period(arm):
            return None
        baseline, run = self.surveys[0].run, self.surveys[arm].run
        basis = basis_for([baseline], [run])
        return seconds_for(baseline, basis) / seconds_for(run, basis)

    def budget_for_an_epoch(self) -> float | None:
        """Return the budget of a new study whose runs include an epoch's end."""
        steps = self.steps_needed()
        if steps is None:
            return None
        return _START_SECONDS + _ROUNDS_OF_AN_EPOCH * self._seconds_for_round(self._for_all_arms(steps))

    def pairs_needed(self, arm: int) -> int | None:
        """Return the pairs that would decide. None if the arm lies so near the limit that no number would."""
        pairs = (self._whole_run_test(arm) or self.test(arm)).pairs
        # By the schedule, even if this study's number of repeats was fixed.
        test = PairedTest(self.question, pairs, family=self._family, schedule=self.schedule)
        return test.forecast_pairs(more_than=_ROUNDS_FOR_A_FAILURE)

    def budget_for(self, pairs: int) -> float:
        """Return the budget, in all, with which this study would reach so many pairs."""
        round_seconds = self._round_seconds() or sum(survey.run.info.seconds for survey in self.surveys.values())
        rounds = max(1, pairs - len(self.runs[0]))
        return _START_SECONDS + self._spent_seconds + _BUDGET_MARGIN * round_seconds * rounds
