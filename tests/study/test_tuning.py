"""How the winner of a `tune` is chosen, on made-up trials."""

import itertools

import numpy as np
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution
from optuna.trial import create_trial

from paceline.commands.tune.search import importance_of
from paceline.commands.tune.selection import Selection
from paceline.commands.tune.space import TunePlan
from paceline.commands.tune.trials import Trials
from support import synthetic_recording


def made_up(tmp_path, seconds_for, trials, own=(), same_result=False):
    """Return the `Selection` among these trials, and a function that adds a run to it.

    `seconds_for(change)` gives the seconds of a step and the loss.
    """
    known = Trials(TunePlan(trials=9, space=None, same_result=same_result, times=None), None, None)
    numbers = itertools.count()

    def make(role, change, **labels):
        seconds, loss = seconds_for(change)
        labels |= {"role": role, "change": change, "after": len(trials)}
        info = {"placeholders": own, "labels": labels}
        known.add(
            synthetic_recording(tmp_path / str(next(numbers)), {"forward": np.full(40, seconds)}, (), info, loss=loss)
        )

    make("look", {})
    for number, change in enumerate(trials):
        make("trial", change, trial=number)
    return Selection(known), make


def trimmed(tmp_path, seconds_for, leader, own=()):
    selection, make = made_up(tmp_path, seconds_for, [leader], own)
    tried = None
    while (leader := selection.candidate()) != tried and (simpler := selection.simpler_than(leader)):
        for number, change in itertools.product(range(selection.trim_rounds), [leader, *simpler]):
            make("trim", change, of=leader, round=number)
        tried = leader
    return selection.candidate()


def test_leaders_are_run_until_luck_is_told_from_speed_and_laggards_drop_out(tmp_path):
    lucky, best, laggard = ({"threads": count} for count in (1, 2, 3))
    seconds = {0: [0.05], 1: [0.008] * 3 + [0.0125] * 9, 2: [0.01] * 12, 3: [0.011] + [0.02] * 2}
    selection, make = made_up(tmp_path, lambda c: (seconds[c.get("threads", 0)].pop(0), 1), [lucky, best, laggard])
    assert selection.candidate() == lucky
    while (number := selection.round_to_select()) is not None:
        for change in selection.contenders():
            make("select", change, round=number)
    assert selection.candidate() == best
    assert not seconds[3]


@pytest.mark.parametrize(
    ("seconds_for", "kept"),
    [
        pytest.param(lambda c: (0.01 if "threads" in c else 0.05, 1), [{"threads"}], id="passengers"),
        pytest.param(lambda c: (0.05 / 1.5 ** len(c), 1), [{"dtype", "threads", "workers"}], id="all needed"),
        pytest.param(
            lambda c: (0.01 if {"threads", "workers"} & set(c) else 0.05, 1), [{"threads"}, {"workers"}], id="either"
        ),
        pytest.param(
            lambda c: (0.01 if "threads" in c else 0.05, 9 if "threads" in c and "workers" not in c else 1),
            [{"threads", "workers"}],
            id="one keeps the loss down",
        ),
    ],
)
def test_a_winner_keeps_only_the_settings_that_it_needs(tmp_path, seconds_for, kept):
    assert set(trimmed(tmp_path, seconds_for, {"dtype": "bfloat16", "threads": 1, "workers": 2})) in kept


@pytest.mark.parametrize(("name", "kept"), [("workers", True), ("dtype", False), ("flag", False)])
def test_a_small_gain_pays_for_a_setting_only_if_the_arithmetic_stays(tmp_path, name, kept):
    def seconds_for(change):
        return (0.01 if "threads" in change else 0.05) / (1.06 if name in change else 1), 1

    assert (name in trimmed(tmp_path, seconds_for, {"threads": 1, name: 2}, own=["flag"])) == kept


@pytest.mark.parametrize(("loss", "admitted"), [(1, True), (0.9, False)])
def test_same_result_goes_by_the_measured_loss_even_for_a_setting_that_claims_to_keep_it(tmp_path, loss, admitted):
    selection, _ = made_up(tmp_path, lambda c: (0.01, loss) if c else (0.05, 1), [{"dedupe_hooks": True}], (), True)
    assert bool(selection.leaders()) == admitted


@pytest.mark.parametrize("seed", range(5))
def test_the_setting_that_makes_the_difference_gets_the_importance(seed):
    luck = np.random.default_rng(seed)
    space = {
        "threads": CategoricalDistribution([1, 2, 3]),
        "lr": FloatDistribution(0, 1),
        "fused": CategoricalDistribution([False, True]),
    }
    trials = []
    for number in range(15):
        point = {"threads": 1 + number % 3, "lr": luck.random(), "fused": bool(luck.random() < 0.5)}
        rate = 200 if point["threads"] == 2 else 100
        trials.append(create_trial(params=point, distributions=space, value=rate * luck.lognormal(0, 0.05)))
    shares = importance_of(trials)
    assert next(iter(shares)) == "threads"
    assert shares["threads"] > 0.8
    assert sum(shares.values()) == pytest.approx(1)
