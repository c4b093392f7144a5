"""Seeded simulations of the whole procedure: random order in each block, stopping at the first clear look."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paceline.analysis import statistics
from paceline.commands.compare.comparison import answer_for
from paceline.core.policy import POLICY, Policy
from paceline.rules.proof import Proof

QUIET = 0.04  # of the noise of a shared machine: runs differ by about half a percent
MACHINES = ["heavy", "stalls", "quiet"]


def machine(rng, count, kind):
    """Log run times: a drift, moods that last several runs, and heavy or one-sided tails."""
    mood = np.zeros(count)
    for at, shock in enumerate(rng.normal(0, 0.12, count)):
        mood[at] = 0.8 * mood[at - 1] + shock
    tails = 0.08 * rng.standard_t(2.5, count) if kind != "stalls" else (rng.random(count) < 0.15) * rng.pareto(3, count)
    return np.linspace(0, rng.normal(0, 0.5), count) + mood + tails


def paired_runs(rng, gain, kind, pairs):
    times = np.exp(machine(rng, 2 * pairs, kind) * (QUIET if kind == "quiet" else 1)).reshape(pairs, 2)
    times = np.where(rng.random((pairs, 1)) < 0.5, times, times[:, ::-1])
    return times[:, 0], times[:, 1] / gain


def sequential_test(rng, gain, kind):
    before, after = paired_runs(rng, gain, kind, POLICY.looks[-1])
    for look in POLICY.looks:
        off, on = before[:look], after[:look]
        measured = {"speedup": statistics.sequential_speedup(off, on), "policy": Policy.for_times(off, on)}
        proof = Proof(**measured, pairs=look, step_ms=1, window=None, recurred=True, cured=None)
        if proof.proves or proof.rules_out or (proof.small_gain and proof.speedup.high < POLICY.proving_gain):
            break
    return proof


@pytest.mark.parametrize("kind", MACHINES)
@pytest.mark.parametrize("gain", [1.0, 1.3, 4.0])
def test_intervals_cover_the_truth_despite_early_stopping(kind, gain):
    rng = np.random.default_rng(1)
    proofs = [sequential_test(rng, gain, kind) for _ in range(400)]
    assert np.mean([one.speedup.low <= gain <= one.speedup.high for one in proofs]) >= 0.93
    proven = np.mean([one.proves for one in proofs])
    assert proven <= 0.01 if gain == 1 else proven >= 0.99 if gain == 4 else proven > 0


@pytest.mark.parametrize("kind", MACHINES)
def test_a_gain_of_8_percent_is_certain_on_a_quiet_node_and_no_gain_is_not(kind):
    rng = np.random.default_rng(4)
    small, none = ([sequential_test(rng, gain, kind) for _ in range(400)] for gain in (1.08, 1.0))
    assert np.mean([one.small_gain for one in none]) <= 0.01 and np.mean([one.proves for one in small]) <= 0.01
    if kind == "quiet":
        assert all(one.small_gain for one in small) and np.mean([one.rules_out for one in none]) > 0.95


@pytest.mark.parametrize("kind", MACHINES)
@pytest.mark.parametrize("pairs", [4, 24])
def test_a_fixed_number_of_blocks_covers_the_truth(kind, pairs):
    rng = np.random.default_rng(2)
    found = [statistics.speedup(*paired_runs(rng, 2.0, kind, pairs)) for _ in range(1000)]
    assert np.mean([one.low <= 2.0 <= one.high for one in found]) >= 0.93


@pytest.mark.parametrize("kind", MACHINES)
def test_a_script_is_hardly_ever_called_faster_or_slower_than_itself(kind):
    rng, answers, looks = np.random.default_rng(3), [], POLICY.comparison_looks
    for _ in range(200):
        before, after = paired_runs(rng, 1.0, kind, looks[-1])
        pairs = ((before[:count], after[:count]) for count in looks)
        words = (answer_for(statistics.sequential_speedup(*pair, 1, looks), Policy.for_times(*pair)) for pair in pairs)
        answers.append(next((word for word in words if word != "undecided"), "undecided"))
    assert np.mean([word in ("the same", "undecided") for word in answers]) >= 0.96


def test_more_suspects_widen_each_interval():
    before, after = paired_runs(np.random.default_rng(0), 2, "heavy", 6)
    alone, among = (statistics.sequential_speedup(before, after, family) for family in (1, 4))
    assert among.low < alone.low < alone.value == among.value < alone.high < among.high


@given(st.integers(1, 500), st.data())
def test_a_share_lies_in_its_interval_which_is_never_a_point(total, data):
    found = statistics.proportion(data.draw(st.integers(0, total)), total)
    assert found.low - 1e-9 <= found.value <= found.high + 1e-9 and found.high - found.low > 1e-3
