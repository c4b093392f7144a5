"""Experiments in a syntax tree: what runs how often once a statement is throttled or memoized."""

import ast

import pytest

from paceline.core.change import Edit, Experiment
from paceline.probe.experiments import ONCE_IN, reuse_for
from paceline.probe.launch.editing import apply

STEPS = 2 * ONCE_IN
EVALUATING = f"""\
for step in range({STEPS}):
    update = step
    for batch in range(2):
        calls.append(step)
"""


def calls_with(edit, script):
    tree = ast.parse(script)
    apply(tree, edit, "reuse")
    calls = []
    exec(compile(tree, edit.file, "exec"), {"reuse": reuse_for(edit), "calls": calls})
    return calls


def test_a_statement_is_throttled_together_with_the_loop_around_it():
    edit = Edit(Experiment.THROTTLE, "train.py", line=4, training_lines=(2,))
    assert calls_with(edit, EVALUATING) == [0, 0, ONCE_IN, ONCE_IN]


def test_the_control_skips_nothing():
    edit = Edit(Experiment.CONTROL, "train.py", line=4, training_lines=(2,))
    assert len(calls_with(edit, EVALUATING)) == 2 * STEPS


@pytest.mark.parametrize(("experiment", "line"), [(Experiment.MEMOIZE, 6), (Experiment.MEMOIZE_CALLS, 3)])
def test_a_memoized_value_is_computed_for_each_input_and_checked_at_the_first_hits(experiment, line):
    script = """\
def square(number):
    calls.append(number)
    return number * number
for step in range(30):
    number = step % 3
    value = square(number)
    assert value == number * number
"""
    assert calls_with(Edit(experiment, "train.py", line), script) == [0, 1, 2, 0, 1]


def test_a_function_is_throttled_by_wrapping_it():
    calls = []
    log = reuse_for(Edit(Experiment.THROTTLE, "trainer", function="Trainer.log")).around(calls.append)
    for step in range(STEPS):
        log(step)
    assert calls == [0, ONCE_IN]
