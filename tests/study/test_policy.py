"""The thresholds of judgement, and the intervals that need no paired test."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paceline.analysis import statistics
from paceline.core.policy import POLICY, GainTarget, Policy
from paceline.core.values import Interval
from paceline.study.equivalence import compare_losses


@given(st.integers(1, 500), st.data())
def test_a_share_lies_in_its_interval_which_is_never_a_point(total, data):
    share = statistics.proportion(data.draw(st.integers(0, total)), total)
    assert share.low - 1e-9 <= share.value <= share.high + 1e-9
    assert share.high - share.low > 1e-3


@pytest.mark.parametrize(
    ("speedup", "met"), [((1.3, 1.2, 1.4), True), ((1.2, 1.15, 1.4), False), ((2.0, 1.05, 4.0), False)]
)
def test_a_target_needs_both_its_estimate_and_its_bound(speedup, met):
    assert GainTarget(gain=1.25, bound=1.1).is_met_by(Interval(*speedup)) == met


def test_steady_times_give_a_quiet_policy():
    assert Policy.for_times([1.0, 1.001, 0.999]).is_quiet


def test_two_times_leave_the_default_policy():
    assert Policy.for_times([1.0, 1.001]) == POLICY


@pytest.mark.parametrize(
    ("gap", "variation", "same"),
    [
        pytest.param(0.005, {}, True, id="rounding"),
        pytest.param(0.05, {}, False, id="more than rounding"),
        pytest.param(0.05, {"rerun_gap": 0.03}, True, id="as a rerun"),
        pytest.param(0.05, {"seed_gap": 0.04}, True, id="as another seed"),
        pytest.param(0.2, {"rerun_gap": 0.03, "seed_gap": 0.04}, False, id="beyond both"),
        pytest.param(0.2, {"rerun_gap": np.inf}, False, id="a diverged rerun excuses nothing"),
    ],
)
def test_a_loss_is_the_same_within_the_scripts_own_variation(gap, variation, same):
    assert compare_losses([gap], **variation).is_same == same


def test_runs_with_no_loss_are_not_compared():
    assert compare_losses([None, None]) is None
