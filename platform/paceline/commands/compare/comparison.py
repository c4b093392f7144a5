"""Where a `compare` stands: what its runs show so far, and whether more rounds would help."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from paceline.analysis import statistics
from paceline.analysis.measurement import Basis, Measurement, basis_for, measure, seconds_for
from paceline.core.change import Change, Value
from paceline.core.policy import POLICY, Policy
from paceline.core.values import Interval
from paceline.rules.setting import all_settings
from paceline.storage.recording.info import Labels, Status
from paceline.storage.recording.recording import Recording
from paceline.study.arm import Answer

PILOT = -1  # the round of a first look, which is not compared
# A clear answer with an interval wider than this is refined, while that is cheap.
_VAGUE, _CHEAP_SECONDS = 1.5, 45
_SHORTEST_HANG_SECONDS = 1.0
NOTABLE_SECONDS = 0.2  # outside the steps; a process's start varies by less


@dataclass(frozen=True, kw_only=True)
class ComparePlan:
    vary: Mapping[str, Sequence[Value]]
    names: Sequence[str]  # of the workloads
    repeats: int | None
    fail_if_slower: float | None
    stored: bool = False  # its arms are copies of real runs, one each


@dataclass(frozen=True, kw_only=True)
class ArmPlan:
    name: str
    program: int
    settings: Change
    node: str | None
    ranks: int | None = None  # in all
    card: str | None = None  # its UUID, if the node has unlike ones


@dataclass(frozen=True, kw_only=True)
class CompareLabels(Labels):
    arm: int
    round: int
    survey: bool = False  # it looks for an epoch's end, and is not timed


@dataclass(frozen=True)
class Stall:
    """How a run ended that the clock had to end from outside."""

    steps: int
    seconds: float
    last_words: str


def answer_for(speedup: Interval | None, policy: Policy = POLICY) -> Answer:
    if speedup is None:
        return Answer.UNDECIDED
    if math.isnan(speedup.low):
        speedup = Interval(speedup.value, speedup.value / policy.beyond_noise, speedup.value * policy.beyond_noise)
    if speedup.low >= 1 / policy.alike and speedup.high <= policy.alike:
        return Answer.SAME
    return (
        Answer.FASTER
        if speedup.low > policy.different
        else Answer.SLOWER
        if speedup.high < 1 / policy.different
        else Answer.UNDECIDED
    )


class Comparison:
    """The runs of each arm so far, paired by round with those of the first."""

    looks = POLICY.comparison_looks

    def __init__(self, plan: ComparePlan, arms: Sequence[ArmPlan]) -> None:
        self.plan, self.arms = plan, arms
        self.runs: list[dict[int, Measurement]] = [{} for _ in self.arms]  # by round
        self.cut: list[Measurement] = []  # first runs that were too long, and serve only to set a length
        self.pilot: Recording | None = None
        self._rounds: Counter[int] = Counter()
        self.crashes: Counter[int] = Counter()  # and hangs by --hang-after
        self._stepless: Counter[int] = Counter()
        self.stalls: dict[int, list[Stall]] = defaultdict(list)
        self._longest_pause, self._furthest = 0.0, 0  # of the baseline
        self._spent = 0.0

    def add(self, recording: Recording) -> None:
        info, labels = recording.info, recording.info.labels(CompareLabels)
        if labels.round == PILOT:
            self.pilot = recording
            return
        self._rounds[labels.round] += 1
        self._spent += info.seconds
        found = measure(recording, with_bound=labels.round < 3)  # it is costly, and hardly differs from run to run
        times = np.r_[info.clock, recording.steps["done"], info.clock + info.seconds]
        if recording.failed:
            self.crashes[labels.arm] += 1
        elif info.status == Status.OUT_OF_TIME:
            # Its last stretch is in no step, so it has neither a rate nor a length to go by.
            self.stalls[labels.arm].append(Stall(recording.step_count, times[-1] - times[-2], recording.last_words()))
        elif found is None:
            self._stepless[labels.arm] += 1
        else:
            self._keep(labels, found, recording)
        if labels.arm == 0 and found is not None and recording.finished:
            self._longest_pause = max(self._longest_pause, float(np.diff(times).max()))
            self._furthest = max(self._furthest, found.steps if found.cut else 10**18)
        for runs in self.runs if self.cut else ():
            runs.pop(0, None)

    def _keep(self, labels: CompareLabels, run: Measurement, recording: Recording) -> None:
        if not run.cut:
            self.runs[labels.arm][labels.round] = run
        elif labels.round == 0:
            self.cut.append(run)

    def hangs(self, arm: int) -> list[Stall]:
        limit = max(_SHORTEST_HANG_SECONDS, POLICY.hanging * self._longest_pause)
        return [one for one in self.stalls[arm] if one.seconds >= limit and one.steps < self._furthest]

    def failures(self, arm: int) -> int:
        return self.crashes[arm] + len(self.hangs(arm))

    @property
    def hopeless(self) -> set[int]:
        """A hang costs so much of the budget that one is enough."""
        useless = self.crashes + self._stepless
        return {a for a in range(len(self.arms)) if (useless[a] >= 2 and not self.runs[a]) or (a and self.hangs(a))}

    def common_steps(self) -> int | None:
        """As far as the slowest got in its time, so that whatever slowed it is in every run."""
        if not self.cut:
            return None
        earlier_release = max(self._rounds) > 0  # which cut a tenth sooner, and did not store that
        return max(12, int((0.9 if earlier_release else 1) * min(one.steps for one in self.cut)))

    def pairs(self, arm: int) -> tuple[list[Measurement], list[Measurement]]:
        rounds = sorted(self.runs[0].keys() & self.runs[arm].keys())
        return [self.runs[0][number] for number in rounds], [self.runs[arm][number] for number in rounds]

    def basis(self, arm: int) -> Basis:
        return basis_for(*self.pairs(arm))

    def _interval(self, before: list[float], after: list[float]) -> Interval | None:
        family = max(1, len(self.arms) - 1)
        if self.plan.stored:
            return Interval(before[0] / after[0], math.nan, math.nan) if before else None
        if self.plan.repeats:
            return statistics.speedup(before, after, POLICY.error / family)
        return statistics.sequential_speedup(before, after, family, self.looks)

    def _times(self, arm: int) -> list[list[float]]:
        basis = self.basis(arm)
        return [[seconds_for(one, basis) for one in side] for side in self.pairs(arm)]

    def speedup(self, arm: int) -> Interval | None:
        """None too if what sets the arm apart had no effect."""
        return None if self.idle_settings(arm) else self._interval(*self._times(arm))

    def answer(self, arm: int) -> Answer:
        return answer_for(self.speedup(arm), Policy.for_times(*self._times(arm)))

    def with_outside(self, arm: int) -> tuple[list[float], list[float], list[float]] | None:
        """For whole runs: each side's seconds with set-up and ending, and by how much those take longer."""
        basis, before, after, extras = self.basis(arm), [], [], []
        for first, second in zip(*self.pairs(arm), strict=True):
            unlike = first.info.start != second.info.start  # a cold start imports torch, which a fork is spared
            if unlike or first.outside_seconds is None or second.outside_seconds is None:
                return None
            steps = seconds_for(first, Basis.WHOLE_RUNS)
            before.append(steps + first.outside_seconds)
            after.append(steps * seconds_for(second, basis) / seconds_for(first, basis) + second.outside_seconds)
            extras.append(second.outside_seconds - first.outside_seconds)
        return before, after, extras

    def has_blocked(self, arm: int) -> bool:
        return any(run.has_blocked for side in self.pairs(arm) for run in side)

    def extra_outside(self, arm: int) -> tuple[float, Interval] | None:
        """If it takes notably longer outside its steps: by how many seconds, and its speed with those counted."""
        if self.has_blocked(arm) or (times := self.with_outside(arm)) is None:
            return None
        before, after, extras = times
        whole = self._interval(before, after)
        notable = whole is not None and min(extras) > max(NOTABLE_SECONDS, (POLICY.alike - 1) * min(before))
        return (float(np.median(extras)), whole) if notable and whole is not None else None

    def idle_settings(self, arm: int) -> list[str]:
        """What sets an arm apart from the first, if none of that took effect."""
        first, plan = self.arms[0], self.arms[arm]
        if not (self.runs[0] and self.runs[arm]) or replace(plan, name=first.name, settings=first.settings) != first:
            return []
        before, after = (next(iter(self.runs[side].values())) for side in (0, arm))
        names = list(plan.settings.beyond(first.settings))
        watched = [name for name in after.info.overrides if name in all_settings() and all_settings()[name].no_effect]
        return names if all(n in watched and before.effect.get(n) == after.effect.get(n) for n in names) else []

    def _is_clear(self, arm: int) -> bool:
        if self.idle_settings(arm):
            return True
        if (speedup := self.speedup(arm)) is None:
            return arm in self.hopeless
        vague = speedup.high > _VAGUE * speedup.low and self._spent < _CHEAP_SECONDS
        return self.answer(arm) != Answer.UNDECIDED and not vague

    def _round_seconds(self) -> float:
        return self._spent / (max(self._rounds) + 1)

    def rounds_to_add(self, seconds_left: float, nodes: int) -> list[int]:
        """The rounds up to the next look, if they are needed and there is time."""
        others = [arm for arm in range(1, len(self.arms)) if arm not in self.hopeless]
        if self.plan.stored or not others or 0 in self.hopeless or seconds_left <= 0:
            return []
        begun = max(self._rounds, default=-1) + 1
        unfinished = [number for number in range(begun) if self._rounds[number] < len(self.arms) - len(self.hopeless)]
        if repeats := self.plan.repeats:
            return [*unfinished, *range(begun, repeats + bool(self.cut))]
        unclear = [arm for arm in others if not self._is_clear(arm)]
        pairs = min((len(self.pairs(arm)[0]) for arm in unclear), default=self.looks[-1])
        wanted = statistics.pairs_to_next_look(pairs, self.looks)
        if not wanted or begun >= 2 * self.looks[-1] or wanted * 1.05 * self._round_seconds() / nodes >= seconds_left:
            return []
        return [*unfinished, *range(begun, begun + wanted)]
