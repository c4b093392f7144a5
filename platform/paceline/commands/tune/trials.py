"""The trials of a `tune`, from its recordings: how long each is to run, its speed, and the limits that it breaks."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from paceline.analysis.measurement import Basis, Measurement, basis_for, input_ratio, measure
from paceline.commands.tune.space import TunePlan
from paceline.core.change import NO_CHANGE, Change
from paceline.core.policy import POLICY
from paceline.core.values import StrEnum
from paceline.storage.recording.recording import Recording
from paceline.study.equivalence import compare_losses
from paceline.study.labels import PairedLabels, Role

# A trial hangs if it stands still for this margin plus so many times the profiling run's length.
_HANG_MARGIN_SECONDS = 30
_HANG_FACTOR = 3
_LIMIT_MARGIN_SECONDS = 0.5  # so that a hiccup does not cut a very short trial
_FEWEST_STEPS = 16  # of a trial with larger batches; fewer give no sound rate
_SHORT_BATCH_MARGIN = 1.2  # a script that counts epochs ends by itself, a little later for its short last batches
_FALL_SHARE = 0.001  # near zero a share of the loss means little, so this share of its whole fall is allowed too
_LOSS_DEVIATIONS = 2  # that a trial's loss may lie above the script's, by the noise of the loss
_RECENT_TRIALS = 64  # that are checked after a batch, so that the cost does not grow with the study
_LARGEST_EXCESS = 1e30  # in place of infinity, for Optuna's storage


@dataclass(frozen=True, kw_only=True)
class TuneLabels(PairedLabels):
    """The labels of a run of `tune`. Runs of one role are paired by `round`."""

    change: Change = NO_CHANGE
    trial: int | None = None
    on: str | None = None  # the node that it has to run on
    seed: int = 0
    after: int = 0  # so many trials; a study that is given more chooses anew
    round: int = 0
    of: Change = NO_CHANGE  # the leader that is being trimmed


@dataclass(frozen=True, kw_only=True)
class TrialRun(Measurement):
    """A measured run with its labels."""

    labels: TuneLabels


class State(StrEnum):
    """How a trial ended."""

    COMPLETE = "complete"
    INFEASIBLE = "infeasible"  # it breaks a constraint
    PRUNED = "pruned"
    FAILED = "failed"


class Constraint(StrEnum):
    """What a trial must keep, however fast it is."""

    LOSS = "loss"
    SAME_RESULT = "same result"
    WORK = "work"
    MEMORY = "memory"


class ConstraintReading(NamedTuple):
    """What was measured for a constraint. The constraint is broken if `excess` is above 0."""

    value: float
    excess: float


class FinalLoss(NamedTuple):
    """How much higher a run's loss is than the script's after the same samples, and how much is allowed."""

    rise: float
    allowed: float


@dataclass(frozen=True, kw_only=True)
class Trial:
    """A point of the search, judged by its one run."""

    number: int
    change: Change
    state: State
    run: str
    node: str | None
    rate: float | None = None
    speedup: float = 0.0  # one run against its node's baseline: a hint, not a result
    constraints: Mapping[Constraint, ConstraintReading] = field(default_factory=dict)
    failure: str | None = None


class Trials:
    """All runs of a `tune`. Each is measured against the profiling run, which is the script as it is."""

    def __init__(self, plan: TunePlan, steps: int | None, max_memory: int | None) -> None:
        self.plan = plan
        self.runs: dict[Role, list[TrialRun]] = defaultdict(list)
        self.begun: list[TuneLabels] = []  # also of the runs that gave no measurement
        self.by_number: dict[int, TrialRun | Trial] = {}  # a Trial if its run gave no measurement
        self.has_tried_a_change = False
        self._steps = steps
        self._max_memory = max_memory
        self._baselines: list[TrialRun] = []
        # Judgements are cached, so that one more trial costs the same however many there have been.
        self._judged: dict[int, Trial] = {}
        self._unjudged: set[int] = set()
        self._best_speedup = 1.0

    def add(self, recording: Recording) -> None:
        labels = recording.info.labels(TuneLabels)
        self.begun.append(labels)
        measured = measure(recording)
        run = None if measured is None else self._add_run(measured, labels)
        if labels.trial is not None:
            self._unjudged.add(labels.trial)
            self.has_tried_a_change |= bool(labels.change)
            self.by_number[labels.trial] = run or _unmeasured_trial(labels.trial, labels, recording)

    def _add_run(self, measured: Measurement, labels: TuneLabels) -> TrialRun:
        if self.runs[Role.PROFILE]:  # express its work in the units of the profiling run
            basis = basis_for([self.profile], [measured])
            if basis == Basis.WHOLE_RUNS:
                measured = measured.scaled(self.profile.mean_work * (self.profile.steps / measured.steps))
            elif basis != Basis.SAMPLES:
                measured = measured.scaled(self.profile.mean_work)
        run = TrialRun(**vars(measured), labels=labels)
        self.runs[labels.role].append(run)
        if not labels.change and labels.role not in (Role.SELECT, Role.CONFIRM):
            self._baselines.append(run)
            self._unjudged = set(self.by_number)  # the baseline has moved
            self._best_speedup = 1.0
        return run

    @property
    def profile(self) -> TrialRun:
        return self.runs[Role.PROFILE][0]

    # How long a trial runs.

    def _batch_ratio(self, change: Change) -> float:
        """Return the script's batch size over this one's. A step may be several batches."""
        own = self.profile.info.settings.get("batch_size") or self.profile.effect.get("batch_size")
        return float(own) / float(change["batch_size"]) if own and "batch_size" in change else 1.0

    def steps_for(self, change: Change) -> int | None:
        """Return the steps in which a trial covers the samples of the profiling run. None for no limit."""
        if not self.runs[Role.PROFILE] or self.plan.times:
            return None
        ratio = self._batch_ratio(change)
        steps = self.profile.steps * ratio
        if not self.profile.cut and not self._steps:  # the script ended by itself
            if ratio >= 1:
                return None
            steps *= _SHORT_BATCH_MARGIN
        return max(min(_FEWEST_STEPS, self.profile.steps), math.ceil(steps))

    def seconds_to_lose(self, change: Change) -> float | None:
        """Return the time after which a trial can no longer win. None for no limit."""
        if not change or self.plan.times:
            return None
        # It has more samples than the profiling run where it would otherwise have too few steps.
        length = max(1.0, (self.steps_for(change) or 0) / self._batch_ratio(change) / self.profile.steps)
        return POLICY.hopeless * self.seconds_for_best() * length + _LIMIT_MARGIN_SECONDS

    def seconds_to_hang(self) -> int:
        """Return the longest pause. A setting can deadlock a script, and other limits are checked between steps."""
        return round(_HANG_MARGIN_SECONDS + _HANG_FACTOR * self.profile.info.seconds)

    def seconds_for_best(self) -> float:
        """Return what the best trial so far needs for the samples, on the slowest node."""
        slowest_rate = min(map(self._baseline_rate, {run.labels.node for run in self._baselines}))
        self._judge_new_trials()
        profile = self.profile
        warm_up_seconds = max(0.0, profile.seconds - profile.samples / profile.rate)
        return profile.samples / (slowest_rate * self._best_speedup) + warm_up_seconds

    # Speed.

    def rate(self, run: TrialRun) -> float:
        if not self.plan.times:
            return run.sustained
        # A restart costs a cold start, which a forked trial was spared.
        return run.steps * run.batch / (run.info.seconds + (run.info.cold_start_seconds or 0))

    def baselines(self, node: str | None = None) -> list[TrialRun]:
        """Return the unchanged runs on this node, or all of them if it has none."""
        return [run for run in self._baselines if run.labels.node == node] or self._baselines

    def _baseline_rate(self, node: str | None) -> float:
        return float(np.median([self.rate(run) for run in self.baselines(node)]))

    def speedup(self, run: TrialRun) -> float:
        return self.rate(run) / self._baseline_rate(run.labels.node)

    # Constraints.

    def final_loss(self, run: TrialRun) -> FinalLoss | None:
        """Compare how well a run has trained, by whatever path. None if the script's own loss is unknown."""
        samples = min(run.samples, self.profile.samples)
        script, trial = self.profile.loss_at(samples), run.loss_at(samples)
        if script is None or not math.isfinite(script[0]):
            return None
        if trial is None or not math.isfinite(trial[0]):
            return FinalLoss(math.inf, 0.0)
        (script_loss, script_error), (trial_loss, trial_error) = script, trial
        by_seed = [seeded.loss_at(samples) for seeded in [self.profile, *self.runs[Role.SPREAD]]]
        first_loss = self.profile.curve[3, 0]
        allowed = max(
            POLICY.loss_tolerance * abs(script_loss),
            _FALL_SHARE * abs(first_loss - script_loss),
            _LOSS_DEVIATIONS * math.hypot(script_error, trial_error),
            _LOSS_DEVIATIONS * np.nanstd([loss[0] for loss in by_seed if loss]),
        )
        return FinalLoss(trial_loss - script_loss, float(allowed))

    def _loss_drift(self, run: TrialRun) -> float | None:
        """Return by how much a run's loss curve lies beyond "the same". None if there is nothing to compare."""
        profile = self.profile
        if not run.labels.change or profile.loss_at(profile.samples) is None:
            return None
        reruns = [rerun for rerun in self.baselines() if rerun.labels.role != Role.SPREAD]
        rerun_gap = max(profile.loss_gap(rerun) or 0.0 for rerun in reruns)
        loss = compare_losses([profile.loss_gap(run)], rerun_gap=rerun_gap)
        return _LARGEST_EXCESS if loss is None else min(loss.gap - loss.tolerance, _LARGEST_EXCESS)

    def breaks_same_result(self, run: TrialRun) -> bool:
        """Whether --same-result was given and the run changes the loss, whatever its settings are said to do."""
        return self.plan.same_result and (self._loss_drift(run) or 0) > 0

    def needs_seed_runs(self) -> bool:
        """Whether a trial's loss is too high, and it is not known yet how far another seed moves the loss."""
        if self.runs[Role.SPREAD]:
            return False
        losses = [self.final_loss(run) for run in self.runs[Role.TRIAL][-_RECENT_TRIALS:] if not run.cut]
        return any(loss and loss.allowed < loss.rise < math.inf for loss in losses)

    def _constraints(self, run: TrialRun) -> dict[Constraint, ConstraintReading]:
        readings = {}
        if (loss := self.final_loss(run)) is not None:
            readings[Constraint.LOSS] = ConstraintReading(loss.rise, min(loss.rise - loss.allowed, _LARGEST_EXCESS))
        if self.plan.same_result and (drift := self._loss_drift(run)) is not None:
            readings[Constraint.SAME_RESULT] = ConstraintReading(drift, drift)
        if not (run.counted and self.profile.counted):
            # With its samples unknown, a flag that shrinks the batch would pass for a gain.
            share = (input_ratio([self.profile], [run]) or 1) * self.profile.mean_work / run.mean_work
            readings[Constraint.WORK] = ConstraintReading(share, POLICY.least_work - share)
        if self._max_memory and run.peak_bytes:
            readings[Constraint.MEMORY] = ConstraintReading(run.peak_bytes, run.peak_bytes - self._max_memory)
        return readings

    def is_feasible(self, run: TrialRun) -> bool:
        return all(reading.excess <= 0 for reading in self._constraints(run).values())

    # Judgements.

    def judge(self, number: int) -> Trial:
        run = self.by_number[number]
        if isinstance(run, Trial):
            return run
        if run.cut:
            state = State.PRUNED
        elif not self.is_feasible(run):
            state = State.INFEASIBLE
        else:
            state = State.COMPLETE
        speedup = self.speedup(run)
        return Trial(
            number=number,
            change=run.labels.change,
            state=state,
            run=run.run,
            node=run.labels.node,
            # In the first node's terms, so that trials on unlike nodes can be ranked.
            rate=speedup * self._baseline_rate(self.profile.labels.node),
            speedup=speedup,
            constraints={} if run.cut else self._constraints(run),
        )

    def _judge_new_trials(self) -> None:
        while self._unjudged:
            trial = self.judge(self._unjudged.pop())
            self._judged[trial.number] = trial
            if trial.state == State.COMPLETE:
                self._best_speedup = max(self._best_speedup, trial.speedup)

    def judged(self) -> list[Trial]:
        self._judge_new_trials()
        return [self._judged[number] for number in sorted(self._judged)]


def _unmeasured_trial(number: int, labels: TuneLabels, recording: Recording) -> Trial:
    """Return the trial of a run that failed, or was cut before it had a rate."""
    state, failure = State.PRUNED, None
    if recording.failed:
        state, failure = State.FAILED, f"{recording.info.reason}: {recording.failure_summary()}".rstrip(": ")
    name = recording.folder.name
    return Trial(number=number, change=labels.change, state=state, run=name, node=labels.node, failure=failure)
