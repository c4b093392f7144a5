"""The hand-over of a wait to workers, and the test for the GIL."""

import pytest

from paceline.analysis.concurrency import hand_over, lost_to_gil


@pytest.mark.parametrize(("amount", "working"), [(4, 20), (50, 20), (0, 20), (4, 0)])
def test_a_hand_over_keeps_the_total(amount, working):
    factors = hand_over(amount, waiting=10, working=working)
    assert 10 * factors.waiting + working * factors.working == pytest.approx(10)


def test_no_more_is_handed_over_than_was_waited():
    assert hand_over(50, waiting=10, working=20).waiting == 0


@pytest.mark.parametrize(("others_busy", "running", "lost"), [(0.9, 0.25, 0.75), (0.9, 0.9, None), (0.1, 0.25, None)])
def test_the_gil_is_blamed_only_if_another_thread_runs_while_the_training_does_not(others_busy, running, lost):
    assert lost_to_gil(others_busy=others_busy, runnable=1, running=running) == lost
