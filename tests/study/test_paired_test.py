"""Seeded simulations of `PairedTest` on noisy machines, with random order in each pair and early stopping."""

import numpy as np
import pytest

from paceline.study.paired_test import LONG_SCHEDULE, SCHEDULE, PairedTest, PairTimes, pair_up
from paceline.study.questions import Differs, GainsAtLeast, NoSlowerThan, ProvesCause, ShowsInARerun

QUIET = 0.04  # of the noise of a shared machine: runs differ by about half a percent
MACHINES = ["heavy", "stalls", "quiet"]
GAIN_QUESTIONS = [
    pytest.param(ProvesCause(), id="diagnose"),
    pytest.param(GainsAtLeast(1.04), id="fix"),
    pytest.param(ShowsInARerun(), id="tune"),
]


def log_run_times(rng, count, machine):
    """Return a drift, plus moods that last several runs, plus heavy or one-sided tails."""
    mood = np.zeros(count)
    for index, shock in enumerate(rng.normal(0, 0.12, count)):
        mood[index] = 0.8 * mood[index - 1] + shock
    if machine == "stalls":
        tails = (rng.random(count) < 0.15) * rng.pareto(3, count)
    else:
        tails = 0.08 * rng.standard_t(2.5, count)
    logs = np.linspace(0, rng.normal(0, 0.5), count) + mood + tails
    return QUIET * logs if machine == "quiet" else logs


def made_up_pairs(rng, gain, machine, count):
    """Return pairs that cost nothing, so that a test goes on for as long as it ever would."""
    times = np.exp(log_run_times(rng, 2 * count, machine)).reshape(count, 2)
    times = np.where(rng.random((count, 1)) < 0.5, times, times[:, ::-1])
    return [PairTimes(baseline, candidate / gain) for baseline, candidate in times]


def settled_tests(question, gain, machine, count=400, schedule=SCHEDULE):
    rng = np.random.default_rng(1)
    tests = []
    for _ in range(count):
        pairs = made_up_pairs(rng, gain, machine, schedule[-1])
        test = PairedTest(question, schedule=schedule)
        while more := test.pairs_needed():
            test = PairedTest(question, pairs[: len(test.pairs) + more], schedule=schedule)
        tests.append(test)
    return tests


def coverage(tests, gain):
    return np.mean([test.speedup.low <= gain <= test.speedup.high for test in tests])


def proven_share(tests):
    return np.mean([test.is_proven for test in tests])


def small_gain_share(tests):
    return np.mean([test.policy.is_small_gain(test.speedup) for test in tests])


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("gain", [1.0, 1.3, 4.0])
@pytest.mark.parametrize("question", GAIN_QUESTIONS)
def test_intervals_cover_the_truth_despite_early_stopping(question, gain, machine):
    assert coverage(settled_tests(question, gain, machine, count=200), gain) >= 0.93


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("question", GAIN_QUESTIONS)
def test_no_gain_is_proven_at_most_once_in_a_hundred(question, machine):
    assert proven_share(settled_tests(question, 1.0, machine)) <= 0.01


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("question", GAIN_QUESTIONS)
def test_a_large_gain_is_proven_in_a_few_pairs(question, machine):
    tests = settled_tests(question, 4.0, machine, count=200)
    assert proven_share(tests) >= 0.99
    assert np.median([len(test.pairs) for test in tests]) <= 4


@pytest.mark.parametrize("machine", MACHINES)
def test_a_gain_just_above_the_target_can_be_proven(machine):
    assert proven_share(settled_tests(ProvesCause(), 1.3, machine, count=100)) > 0


@pytest.mark.parametrize("machine", MACHINES)
def test_no_gain_is_hardly_ever_called_a_small_one(machine):
    assert small_gain_share(settled_tests(ProvesCause(), 1.0, machine)) <= 0.01


@pytest.mark.parametrize("machine", MACHINES)
def test_a_gain_of_8_percent_hardly_ever_proves_a_cause(machine):
    assert proven_share(settled_tests(ProvesCause(), 1.08, machine)) <= 0.01


def test_a_gain_of_8_percent_is_certain_on_a_quiet_machine():
    assert small_gain_share(settled_tests(ProvesCause(), 1.08, "quiet")) == 1


def test_no_gain_is_ruled_out_on_a_quiet_machine():
    tests = settled_tests(ProvesCause(), 1.0, "quiet")
    assert np.mean([test.policy.is_negligible(test.speedup) for test in tests]) > 0.95


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("count", [4, 24])
def test_a_fixed_number_of_pairs_covers_the_truth(machine, count):
    rng = np.random.default_rng(2)
    tests = [PairedTest(Differs(), made_up_pairs(rng, 2.0, machine, count), schedule=None) for _ in range(1000)]
    assert coverage(tests, 2.0) >= 0.93


@pytest.mark.parametrize("machine", MACHINES)
def test_a_script_is_hardly_ever_called_faster_or_slower_than_itself(machine):
    tests = settled_tests(Differs(), 1.0, machine, count=200, schedule=LONG_SCHEDULE)
    assert np.mean([test.answer in ("faster", "slower") for test in tests]) <= 0.04


def test_a_candidate_at_the_limit_hardly_ever_passes_the_gate():
    assert proven_share(settled_tests(NoSlowerThan(0.9), 0.9, "heavy")) <= 0.025


def test_more_candidates_widen_each_interval():
    pairs = made_up_pairs(np.random.default_rng(0), 2, "heavy", 6)
    alone = PairedTest(ProvesCause(), pairs).speedup
    among = PairedTest(ProvesCause(), pairs, family=4).speedup
    assert among.low < alone.low < alone.value == among.value < alone.high < among.high


def test_pairs_beyond_the_latest_analysis_do_not_count():
    pairs = made_up_pairs(np.random.default_rng(0), 2, "heavy", 5)
    assert PairedTest(Differs(), pairs).speedup == PairedTest(Differs(), pairs[:4]).speedup


@pytest.mark.parametrize(("seconds_left", "needed"), [(31, 3), (29, 0)])
def test_no_pair_is_asked_for_unless_the_time_reaches_the_next_analysis(seconds_left, needed):
    assert PairedTest(Differs()).pairs_needed(seconds_left, first_pair_seconds=10) == needed


@pytest.mark.parametrize(("cost_seconds", "needed"), [(1, 1), (20, 0)])
def test_a_wide_interval_gets_one_more_pair_only_if_that_is_cheap(cost_seconds, needed):
    pairs = [PairTimes(baseline, 1.0, cost_seconds) for baseline in (8.5, 10, 11.5)]
    assert PairedTest(ProvesCause(), pairs).pairs_needed() == needed


def test_a_run_with_no_partner_is_in_no_pair():
    assert pair_up({2: "c", 0: "a", 1: "b"}, {0: "A", 2: "C", 3: "D"}) == [("a", "A"), ("c", "C")]


def test_a_test_that_has_begun_towards_an_analysis_reaches_it():
    gains = [0.9, 1.35] * 7  # just above the target, and far from certain
    pairs = [PairTimes(gain, 1.0, cost_seconds=7.0) for gain in gains]
    assert not PairedTest(GainsAtLeast(1.04), pairs[:9]).is_settled
    assert not PairedTest(GainsAtLeast(1.04), pairs[:13]).is_settled
    assert PairedTest(GainsAtLeast(1.04), pairs[:14]).is_settled


def test_the_last_test_of_a_study_gives_up_on_a_costly_estimate_under_its_target():
    pairs = [PairTimes(gain, 1.0, cost_seconds=60.0) for gain in [1.0, 1.26] * 3]
    assert not PairedTest(ShowsInARerun(), pairs[:4]).is_settled
    assert PairedTest(ShowsInARerun(), pairs).is_settled
