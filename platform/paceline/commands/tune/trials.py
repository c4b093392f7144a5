"""The trials of a `tune`, from its recordings: how long each is to run, its speed, and the limits that it breaks."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from paceline.analysis.measurement import Basis, Measurement, basis_for, input_ratio, measure
from paceline.analysis.statistics import loss_tolerance
from paceline.commands.tune.space import TunePlan
from paceline.core.change import NO_CHANGE, Change
from paceline.core.policy import POLICY
from paceline.core.values import StrEnum
from paceline.storage.recording.info import Labels
from paceline.storage.recording.recording import Recording

_HANG_MARGIN_SECONDS = 30


class Stage(StrEnum):
    LOOK = "look"
    BASELINE = "baseline"  # on each node
    SPREAD = "spread"  # of the loss over seeds
    TRIAL = "trial"
    SELECT = "select"
    TRIM = "trim"
    CONFIRM = "confirm"
    PATCHED = "patched"  # the candidate, written as code


@dataclass(frozen=True, kw_only=True)
class TuneLabels(Labels):
    role: Stage
    change: Change = NO_CHANGE
    trial: int | None = None
    on: str | None = None
    seed: int = 0
    after: int = 0  # trials; a study that is given more chooses anew
    round: int = 0
    of: Change = NO_CHANGE  # the leader that is being trimmed


@dataclass(frozen=True, kw_only=True)
class TrialRun(Measurement):
    labels: TuneLabels


class State(StrEnum):
    COMPLETE = "complete"
    INFEASIBLE = "infeasible"
    PRUNED = "pruned"
    FAILED = "failed"


class Constraint(StrEnum):
    LOSS = "loss"
    SAME_RESULT = "same result"
    WORK = "work"
    MEMORY = "memory"


@dataclass(frozen=True, kw_only=True)
class Trial:
    number: int
    change: Change
    state: State
    run: str
    node: str | None
    rate: float | None = None
    speedup: float = 0.0  # one run against its node's baseline: a hint, not a result
    # What was measured, and by how much that exceeds the limit.
    constraints: Mapping[Constraint, tuple[float, float]] = field(default_factory=dict)
    failure: str | None = None


class Trials:
    def __init__(self, plan: TunePlan, steps: int | None, max_memory: int | None) -> None:
        self.plan, self._steps, self._max_memory = plan, steps, max_memory
        self.runs: dict[Stage, list[TrialRun]] = defaultdict(list)
        self.begun: list[TuneLabels] = []  # also of the runs that gave no measurement
        self.by_number: dict[int, TrialRun | Trial] = {}
        self._plain: list[TrialRun] = []
        self._judged: dict[int, Trial] = {}
        self._unjudged: set[int] = set()
        self._best_speedup = 1.0
        self.has_tried_a_change = False

    def add(self, recording: Recording) -> None:
        labels, found = recording.info.labels(TuneLabels), measure(recording)
        self.begun.append(labels)
        if found is not None:
            if self.runs[Stage.LOOK] and (basis := basis_for([self.look], [found])) != Basis.SAMPLES:
                found = found.scaled(
                    self.look.mean_work * (self.look.steps / found.steps if basis == Basis.WHOLE_RUNS else 1)
                )
            self.runs[labels.role].append(run := TrialRun(**vars(found), labels=labels))
            if not labels.change and labels.role not in (Stage.SELECT, Stage.CONFIRM):
                self._plain.append(run)
                self._unjudged, self._best_speedup = set(self.by_number), 1.0  # the baseline has moved
        if labels.trial is not None:
            self._unjudged.add(labels.trial)
            self.has_tried_a_change |= bool(labels.change)
        if labels.trial is not None and found is not None:
            self.by_number[labels.trial] = run
        elif labels.trial is not None:
            failure = f"{recording.info.reason}: {recording.last_words()}".rstrip(": ") if recording.failed else None
            state, name = State.FAILED if failure else State.PRUNED, recording.folder.name
            self.by_number[labels.trial] = Trial(
                number=labels.trial, change=labels.change, state=state, run=name, node=labels.node, failure=failure
            )

    @property
    def look(self) -> TrialRun:
        return self.runs[Stage.LOOK][0]

    def _batch_ratio(self, change: Change) -> float:
        """The script's batch size over this one's. A step may be several batches."""
        own = self.look.info.settings.get("batch_size") or self.look.effect.get("batch_size")
        return float(own) / float(change["batch_size"]) if own and "batch_size" in change else 1.0

    def steps_for(self, change: Change) -> int | None:
        """Every trial covers the samples of the first look."""
        if not self.runs[Stage.LOOK] or self.plan.times:
            return None
        ratio, whole, steps = self._batch_ratio(change), not self.look.cut and not self._steps, self.look.steps
        # A script that counts epochs ends by itself, a little later for its short last batches.
        return None if whole and ratio >= 1 else max(min(16, steps), math.ceil(steps * ratio * (1.2 if whole else 1)))

    def seconds_to_lose(self, change: Change) -> float | None:
        """After so long it can no longer win."""
        if not change or self.plan.times:
            return None
        # It has more samples than the first look where it would otherwise have too few steps.
        length = max(1.0, (self.steps_for(change) or 0) / self._batch_ratio(change) / self.look.steps)
        return POLICY.hopeless * self.seconds_for_best() * length + 0.5

    def seconds_to_hang(self) -> int:
        """A setting can deadlock a script, and the limit of a hopeless trial is only checked between steps."""
        return round(_HANG_MARGIN_SECONDS + 3 * self.look.info.seconds)

    def seconds_for_best(self) -> float:
        """What the best trial so far needs for the samples, on the slowest node."""
        slowest = min(map(self._baseline_rate, {one.labels.node for one in self._plain}))
        self._catch_up()
        warm_up = max(0.0, self.look.seconds - self.look.samples / self.look.rate)
        return self.look.samples / (slowest * self._best_speedup) + warm_up

    def rate(self, run: TrialRun) -> float:
        # A restart costs a cold start, which a forked trial was spared.
        seconds = run.info.seconds + (run.info.cold_start_seconds or 0)
        return run.steps * run.batch / seconds if self.plan.times else run.sustained

    def baselines(self, node: str | None = None) -> list[TrialRun]:
        return [one for one in self._plain if one.labels.node == node] or self._plain

    def _baseline_rate(self, node: str | None) -> float:
        return float(np.median([self.rate(one) for one in self.baselines(node)]))

    def speedup(self, run: TrialRun) -> float:
        return self.rate(run) / self._baseline_rate(run.labels.node)

    def loss_gap(self, run: TrialRun) -> tuple[float, float] | None:
        """How much higher its loss is than the baseline's after the same samples, and how much is allowed."""
        samples = min(run.samples, self.look.samples)
        theirs, ours = self.look.loss_at(samples), run.loss_at(samples)
        if theirs is None or not math.isfinite(theirs[0]):
            return None
        if ours is None or not math.isfinite(ours[0]):
            return math.inf, 0.0
        seeds = [found[0] for one in [self.look, *self.runs[Stage.SPREAD]] if (found := one.loss_at(samples))]
        # Near zero a share of the loss means little, so a thousandth of its whole fall is allowed too.
        fall = abs(self.look.curve[3, 0] - theirs[0]) / 1000
        allowed = max(
            POLICY.loss_tolerance * abs(theirs[0]), fall, 2 * math.hypot(theirs[1], ours[1]), 2 * np.nanstd(seeds)
        )
        return ours[0] - theirs[0], float(allowed)

    def loss_drift(self, run: TrialRun) -> float | None:
        """Above 0 it changes the result, whatever its settings are said to do."""
        if not run.labels.change or self.look.loss_at(self.look.samples) is None:
            return None
        again = [self.look.loss_gap(one) or 0.0 for one in self.baselines() if one.labels.role != Stage.SPREAD]
        gap = self.look.loss_gap(run)
        return min(math.inf if gap is None else gap, 1e30) - loss_tolerance(max(again))

    def needs_spread(self) -> bool:
        gaps = (self.loss_gap(one) for one in self.runs[Stage.TRIAL][-64:] if not one.cut)
        return not self.runs[Stage.SPREAD] and any(gap and math.inf > gap[0] > gap[1] for gap in gaps)

    def _constraints(self, run: TrialRun) -> dict[Constraint, tuple[float, float]]:
        found = {}
        if (gap := self.loss_gap(run)) is not None:
            found[Constraint.LOSS] = gap[0], min(gap[0] - gap[1], 1e30)
        if self.plan.same_result and (drift := self.loss_drift(run)) is not None:
            found[Constraint.SAME_RESULT] = drift, drift
        if not (run.counted and self.look.counted):
            # With its samples unknown, a flag that shrinks the batch would pass for a gain.
            share = (input_ratio([self.look], [run]) or 1) * self.look.mean_work / run.mean_work
            found[Constraint.WORK] = share, POLICY.least_work - share
        if self._max_memory and run.peak_bytes:
            found[Constraint.MEMORY] = run.peak_bytes, run.peak_bytes - self._max_memory
        return found

    def is_feasible(self, run: TrialRun) -> bool:
        return all(excess <= 0 for _, excess in self._constraints(run).values())

    def judge(self, number: int) -> Trial:
        if isinstance(run := self.by_number[number], Trial):
            return run
        return Trial(
            number=number,
            change=run.labels.change,
            state=State.PRUNED if run.cut else State.COMPLETE if self.is_feasible(run) else State.INFEASIBLE,
            run=run.run,
            node=run.labels.node,
            # In the first node's terms, so that trials on unlike nodes can be ranked.
            rate=self.speedup(run) * self._baseline_rate(self.look.labels.node),
            speedup=self.speedup(run),
            constraints={} if run.cut else self._constraints(run),
        )

    def _catch_up(self) -> None:
        while self._unjudged:
            trial = self.judge(self._unjudged.pop())
            self._judged[trial.number] = trial
            self._best_speedup = max(self._best_speedup, trial.speedup * (trial.state == State.COMPLETE))

    def judged(self) -> list[Trial]:
        self._catch_up()
        return [self._judged[number] for number in sorted(self._judged)]
