"""The slowdown detector, on series of step times with known faults."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paceline.analysis.shape import classify
from support import machine_noise

COUNT = 1500
STEP = np.arange(COUNT)
FAULTS = {
    "linear": ("decay", 1 + 7 * STEP / COUNT),
    "late ramp": ("decay", 1 + 20 * np.clip(STEP / COUNT - 0.5, 0, 1)),
    "growing stalls": ("decay", 1 + (STEP % 50 == 49) * 500 * STEP / COUNT),
    "a decay beside a neighbour": ("decay", (1 + 7 * STEP / COUNT) * np.where((STEP % 600) // 120 == 2, 6, 1)),
    "a steep decay from next to nothing": ("decay", 1 + 400 * np.clip(STEP / COUNT - 0.1, 0, 1)),
    "a jump that goes on rising": ("decay", np.where(STEP < 600, 1, 6 + 12 * (STEP - 600) / 900)),
    "cliff": ("cliff", np.where(STEP < 900, 1, 8)),
    "cliff in the last steps": ("cliff", np.where(STEP < COUNT - 8, 1, 100)),
    "regular stalls": ("spikes", 1 + (STEP % 50 == 49) * 40),
    "rare long stalls": ("spikes", 1 + np.isin(STEP, [130, 420, 900, 1010, 1300]) * 300),
    "a neighbour": ("intermittent", np.where(STEP // 200 % 2, 7, 1)),
    "a neighbour that is there at the end": ("intermittent", np.where(STEP // 250 % 2, 7, 1)),
    "one hiccup": ("steady", 1 + (STEP == 1400) * 2000),
    "a hiccup in the last step": ("steady", 1 + (STEP == COUNT - 1) * 2000),
    "a long warm-up": ("steady", np.where(STEP < 100, 10, 1)),
}


@pytest.mark.parametrize("name", FAULTS)
def test_each_shape_is_named_through_noise(name):
    expected, factor = FAULTS[name]
    shapes = [classify(factor * machine_noise(np.random.default_rng(seed), COUNT)).shape for seed in range(40)]
    assert shapes.count(expected) >= 38, shapes


@pytest.mark.parametrize("count", [60, 400, 5000])
def test_machine_noise_is_not_a_slowdown(count):
    shares = np.array([0.4, 0.4, 0.2])
    shapes = []
    for seed in range(300):
        rng = np.random.default_rng(seed)
        phases = machine_noise(rng, count)[:, None] * shares * rng.lognormal(0, 0.1, (count, 3))
        shapes.append(classify(phases.sum(axis=1), phases).shape)
    assert shapes.count("steady") >= 298


def test_a_small_rise_counts_when_it_is_in_one_phase():
    rng = np.random.default_rng(0)
    even = 0.001 * rng.lognormal(0, 0.05, (COUNT, 2))
    rise = (1 + 0.8 * STEP / COUNT)[:, None]
    everywhere, in_one_phase = even * rise, even * np.c_[2 * rise - 1, np.ones(COUNT)]
    assert classify(everywhere.sum(axis=1), everywhere).shape == "steady"
    assert classify(in_one_phase.sum(axis=1), in_one_phase).shape == "decay"


def test_a_cliff_has_its_size_and_onset():
    pattern = classify(np.where(STEP < 900, 0.001, 0.008))
    assert (pattern.onset, pattern.slowdown) == (900, pytest.approx(8))


@given(st.lists(st.floats(1e-6, 100), max_size=120))
def test_any_series_gets_a_consistent_shape(times):
    pattern = classify(np.array(times))
    assert not (pattern.slow & pattern.fast).any()
    assert (pattern.onset is None) == (pattern.shape in ("steady", "too_short"))
    assert pattern.shape == "too_short" or np.isfinite(pattern.slowdown)


@pytest.mark.parametrize("step", [-1, -4, -9])
def test_one_pause_does_not_make_a_moment_of_noise_a_decay(step):
    seconds = np.where(np.arange(60) < 42, 0.002, 0.0045)
    assert classify(seconds).shape == "steady"
    seconds[step] += 0.28
    assert classify(seconds).shape == "steady"
