"""Trends across retrainings, and the best interval between restarts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paceline.analysis.retraining import best_interval, trend


def sequences(rng, repeats, growth, count=30):
    series = []
    for _ in range(repeats):
        noise = np.zeros(count)
        for i in range(1, count):
            noise[i] = 0.5 * noise[i - 1] + rng.normal(0, 0.1)
        series.append((1 + growth * np.arange(count)) * np.exp(noise))
    return series


@pytest.mark.parametrize("repeats", [1, 3])
def test_the_trend_interval_covers_the_truth_and_noise_is_steady(repeats):
    trends = [trend(sequences(np.random.default_rng(seed), repeats, 0)) for seed in range(600)]
    assert np.mean([found.percent_per_100.low <= 0 <= found.percent_per_100.high for found in trends]) >= 0.92
    assert np.mean([found.shape == "steady" for found in trends]) >= 0.98


def test_a_leak_is_a_decay_of_its_size():
    found = trend(sequences(np.random.default_rng(0), 3, 0.1))
    assert found.shape == "decay"
    assert found.percent_per_100.low < 1000 < found.percent_per_100.high


def test_a_jump_is_a_cliff_at_its_retraining():
    found = trend([np.r_[np.ones(8), np.full(6, 5.0)]] * 3)
    assert (found.shape, found.onset, found.slowdown) == ("cliff", 8, 5)


def test_retrainings_that_are_slow_now_and_then_are_intermittent():
    found = trend([np.array([1, 1, 6, 1, 1, 1, 6, 1, 1, 1.0])])
    assert (found.shape, found.onset, found.slowdown) == ("intermittent", 2, 6)


def test_two_retrainings_are_too_few_for_a_trend():
    assert trend([np.array([1.0, 9.0])]).shape == "too_short"


@given(st.floats(0.01, 1), st.floats(0.5, 20))
def test_the_best_interval_follows_the_square_root_law(slope, restart):
    every, gain = best_interval(1 + slope * np.arange(20), restart, 10_000)
    assert every == pytest.approx(np.sqrt(2 * restart / slope), rel=0.05, abs=1)
    assert gain > 1


def test_a_flat_sequence_is_never_restarted():
    assert best_interval(np.ones(20), 4.0, 20) == (20, 1.0)
