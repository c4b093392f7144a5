"""The Optuna study behind a `tune`."""

import heapq
import math
import warnings
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from paceline.analysis import statistics
from paceline.commands.tune.sections import reason_for
from paceline.commands.tune.trials import State, Trial
from paceline.core.change import Change, Value
from paceline.core.errors import UsageError
from paceline.core.redaction import redact
from paceline.rules.setting import Range, Space

_RANDOM_TRIALS = 6
_REMEMBERED = 100
_MOST_REPEATED_PROPOSALS = 40


def open_storage(url: str) -> optuna.storages.BaseStorage:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        options = {"connect_args": {"timeout": 60}} if url.startswith("sqlite") else {"pool_pre_ping": True}
        return optuna.storages.RDBStorage(url, engine_kwargs=options)
    except Exception as error:  # SQLAlchemy, its drivers and Optuna each have their own kinds
        cause = " ".join(str(error.__cause__ or error).split())[:300]
        raise UsageError(
            redact(
                f"Cannot open the Optuna storage {url}: {cause} Check the URL and its driver, or leave out --storage."
            )
        ) from None


def _distribution(values: Sequence[Value] | Range) -> BaseDistribution:
    if not isinstance(values, Range):
        return CategoricalDistribution(values)
    if isinstance(values.low, int) and isinstance(values.high, int):
        return IntDistribution(values.low, values.high, log=values.log)
    return FloatDistribution(values.low, values.high, log=values.log)


class Search:
    """It reads all the stored trials once, so that one more costs the same however many there have been."""

    def __init__(self, url: str, name: str, space: Space, change_at: Callable[[Change], Change]) -> None:
        """`change_at` makes points equal that would measure the same thing."""
        self._distributions = {key: _distribution(values) for key, values in space.items()}
        self._change_at = change_at
        self._storage = open_storage(url)
        self.study = optuna.create_study(
            storage=self._storage,
            study_name=name,
            direction="maximize",
            load_if_exists=True,
            sampler=optuna.samplers.RandomSampler(),  # only for what a trial of the user's leaves open
        )
        self.count, self.refused = 0, list[str]()
        self._open: dict[int, FrozenTrial] = {}
        self._tried: set[Change] = set()
        self._latest: deque[FrozenTrial] = deque()
        self._best: list[FrozenTrial] = []
        for trial in self.study.get_trials(False):
            if not self._refuse_if_stray(trial) and trial.state != TrialState.WAITING:
                self._remember(trial)
                self.count += 1

    def allows(self, point: Mapping[str, Value]) -> bool:
        def holds(distribution: Any, value: Any) -> bool:
            listed = isinstance(distribution, CategoricalDistribution)
            return bool(value in distribution.choices if listed else distribution.low <= value <= distribution.high)

        try:
            return all(key in self._distributions and holds(self._distributions[key], point[key]) for key in point)
        except TypeError:  # a text where a number belongs
            return False

    def _remember(self, trial: FrozenTrial) -> None:
        if len(trial.params) == len(self._distributions):
            self._tried.add(self._change(trial))
        if trial.state == TrialState.RUNNING:
            self._open[trial.number] = trial
            return
        self._latest.append(trial)
        if len(self._latest) > _REMEMBERED:
            older = [*self._best, self._latest.popleft()]
            self._best = heapq.nlargest(_REMEMBERED // 4, older, key=lambda one: one.value or 0)

    def _refuse_if_stray(self, trial: FrozenTrial) -> bool:
        """Fail one that the user has queued outside the space."""
        asked, why = trial.system_attrs.get("fixed_params", {}), trial.user_attrs.get("refused")
        unfilled = trial.state == TrialState.RUNNING and trial.params.keys() != self._distributions.keys()
        if not trial.state.is_finished() and (unfilled or not self.allows(asked)):
            # Optuna has no public way to end a waiting trial.
            self._storage.set_trial_user_attr(trial._trial_id, "refused", why := redact(str(asked)))
            self._storage.set_trial_state_values(trial._trial_id, TrialState.FAIL)
        if why is not None:
            self.refused.append(f"Queued trial {trial.number} was not run: {why} lies outside the space.")
        return why is not None

    def _change(self, trial: optuna.trial.BaseTrial) -> Change:
        return self._change_at(Change(trial.params))

    def unfinished(self) -> dict[int, Change]:
        return {number: self._change(trial) for number, trial in self._open.items()}

    def ask(self, first: Sequence[Change]) -> bool:
        """Begin a trial: one that the user has queued, one of `first`, or Optuna's. False if all are tried."""
        queued = self._storage.get_all_trials(self.study._study_id, False, (TrialState.WAITING,))
        fresh = (point for point in first if self._change_at(point) not in self._tried and self.allows(point))
        if [trial for trial in queued if not self._refuse_if_stray(trial)]:
            trial_id = self.study.ask(self._distributions)._trial_id
        elif (point := next(fresh, None) or self._propose()) is not None:
            # One commit, where enqueueing and asking take one for each setting and three more.
            begun = create_trial(state=TrialState.RUNNING, params=dict(point), distributions=self._distributions)
            trial_id = self._storage.create_new_trial(self.study._study_id, begun)
        else:
            return False
        self._remember(self._storage.get_trial(trial_id))
        self.count += 1
        return True

    def _propose(self) -> Change | None:
        """From the best and the latest. Samplers repeat themselves in a small space; a copy absorbs the repeats."""
        samplers = (
            optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=self.count),
            optuna.samplers.RandomSampler(seed=self.count),
        )
        size = math.prod(len(getattr(one, "choices", range(30))) for one in self._distributions.values())
        for sampler, attempts in zip(samplers, (_MOST_REPEATED_PROPOSALS, min(8 * size, 2000)), strict=True):
            copy = optuna.create_study(direction="maximize", sampler=sampler)
            copy.add_trials([*self._best, *self._latest, *self._open.values()] if sampler is samplers[0] else [])
            for _ in range(attempts):
                trial = copy.ask(self._distributions)
                if self._change(trial) not in self._tried:
                    return Change(trial.params)
                # Left running, it counts as a poor point, which steers the next proposal away.
        return None

    def tell(self, result: Trial) -> None:
        # Optuna has no public way to take up a running trial, as a resumed study must.
        trial = optuna.Trial(self.study, self._open.pop(result.number)._trial_id)
        trial.set_user_attr("run", result.run)
        if reason := reason_for(result):
            trial.set_user_attr("reason", reason)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # after a resume, some of this has been said before
            for name, (_, excess) in result.constraints.items():
                trial.set_constraint(name.value, excess)
            if result.state == State.PRUNED and result.rate is not None:
                trial.report(result.rate, 0)
        state = {State.FAILED: TrialState.FAIL, State.PRUNED: TrialState.PRUNED}.get(result.state, TrialState.COMPLETE)
        self._remember(self.study.tell(trial, result.rate if state == TrialState.COMPLETE else None, state))

    def importance(self) -> dict[str, float]:
        """On log rates, with the trials that were cut short: those are what shows a harmful setting."""
        trials = self.study.get_trials(False, (TrialState.COMPLETE, TrialState.PRUNED))
        trials = [one for one in trials if one.value and len(one.params) == len(self._distributions)]
        if len(trials) < max(4, len(self._distributions) + 2):
            return {}
        return statistics.importance([one.params for one in trials], [math.log(one.value or 1) for one in trials])
