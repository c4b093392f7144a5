"""What `compare` takes for equal work, and when its check passes: on made-up recordings."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import paceline
from paceline.analysis.measurement import measure
from paceline.commands.compare.gate import EpochSurvey, Gate
from paceline.commands.compare.plan import ArmPlan, CompareDecisions, ComparePlan
from paceline.core.change import NO_CHANGE
from paceline.probe.events import EpochEnd
from paceline.storage.study import Options
from support import made_study, synthetic_recording

STEPS = np.full(100, 0.01)
UNCOUNTED = {"samples": np.nan, "loader": 0}
ARMS = [
    ArmPlan(name="old", program=0, settings=NO_CHANGE, node=None),
    ArmPlan(name="new", program=1, settings=NO_CHANGE, node=None),
]


def compared(tmp_path, old, new, repeats=6):
    """Each arm is a function of the round, which gives a run's step times and what else sets it apart."""
    plan = ComparePlan(vary={}, names=["old", "new"], repeats=repeats, fail_if_slower=10)
    study, numbers = made_study(tmp_path, "compare", Options(budget=60), plan), itertools.count(1)
    with study.deciding(CompareDecisions) as decisions:
        decisions.arms = ARMS
    rng = np.random.default_rng(0)
    for number, (index, arm) in itertools.product(range(repeats), enumerate((old, new))):
        seconds, more = arm(number)
        seconds, folder = seconds * rng.lognormal(0, 0.005), study.folder / "runs" / f"{next(numbers):04}"
        info = {"arm": ARMS[index].name, "labels": {"arm": index, "round": number}, "reason": "exited with code 1"}
        synthetic_recording(folder, {"forward": seconds}, **more | {"info": info | more.get("info", {})})
    return paceline.load(study.folder)


def plain(_):
    return STEPS, {}


def test_an_equal_script_passes(tmp_path):
    result = compared(tmp_path, plain, plain)
    assert (result.check, result.exit_code, result.arms["compared_by"][1]) == ("passed", 0, "samples")


def test_a_first_dimension_that_an_earlier_release_took_for_samples_is_not_compared(tmp_path):
    result = compared(tmp_path, lambda _: (STEPS, {"loader": 0}), lambda _: (3 * STEPS, {"loader": 0, "samples": 960}))
    assert (result.check, result.arms["compared_by"][1]) == ("failed", "steps")
    assert result.arms["speedup_value"][1] == pytest.approx(1 / 3, rel=0.02)
    assert "samples are not known" in str(result)


def test_fewer_and_larger_steps_of_unknown_samples_are_compared_as_whole_runs(tmp_path):
    larger = UNCOUNTED | {"elements": 1024}
    result = compared(tmp_path, lambda _: (STEPS, UNCOUNTED), lambda _: (2 * STEPS[:25], larger))
    assert result.arms["compared_by"][1] == "whole runs"
    assert result.arms["speedup_value"][1] == pytest.approx(2, 0.02)


def test_time_between_trainings_counts(tmp_path):
    folds = {"source": 1 + np.arange(100) // 10}
    result = compared(tmp_path, lambda _: (STEPS, folds), lambda _: (STEPS + 0.3 * (np.arange(100) % 10 == 0), folds))
    assert result.check == "failed"
    assert result.arms["speedup_value"][1] == pytest.approx(0.25, rel=0.02)


def sometimes_crashing(number):
    return STEPS, {"info": {"status": "failed"}} if number % 2 else {}


def test_a_candidate_that_crashes_now_and_then_fails(tmp_path):
    result = compared(tmp_path, plain, sometimes_crashing)
    assert (result.check, result.exit_code) == ("failed", 1)
    assert result.verdict.startswith("new failed in 3 of its 6")


def test_crashes_on_both_sides_decide_nothing(tmp_path):
    result = compared(tmp_path, sometimes_crashing, sometimes_crashing)
    assert (result.check, result.exit_code) == ("undecided", 3)
    assert "could not decide for new" in result.notes[-1]


def test_runs_that_were_cut_with_no_epochs_end_known_do_not_pass(tmp_path):
    def cut(_):
        return STEPS, {"events": [{"kind": "stopped", "reason": "steps", "time": 2.0}]}

    result = compared(tmp_path, cut, cut)
    assert (result.check, result.exit_code) == ("undecided", 3)


def test_an_interval_that_reaches_past_the_limit_does_not_pass_and_the_pairs_that_it_lacks_are_named(tmp_path):
    result = compared(tmp_path, plain, lambda number: (STEPS * (0.85, 1.0, 1.18)[number], {}), repeats=3)
    assert result.exit_code == 3
    assert "pairs would decide: give --repeats" in result.notes[-1]


def new_gate():
    plan = ComparePlan(vary={}, names=["old", "new"], repeats=None, fail_if_slower=10)
    return Gate(plan, ARMS)


@pytest.mark.parametrize(("ending_seconds", "lengths"), [(0, [901, 901]), (30, None)])
def test_runs_are_cut_to_whole_epochs_unless_the_whole_script_seems_slower(tmp_path, ending_seconds, lengths):
    run, gate = measure(synthetic_recording(tmp_path, {"forward": np.full(3000, 0.01)})), new_gate()
    for arm, seconds in enumerate((30, 30 + ending_seconds)):
        timed = replace(run, info=replace(run.info, seconds=seconds))
        gate.surveys[arm] = EpochSurvey(timed, EpochEnd(steps=301, seen=True))
    assert gate.choose_lengths(None, seconds_left=500) == lengths


@pytest.mark.parametrize(("slowdown", "least", "most"), [(1.0, 0.95, 1.0), (1.1, 0.0, 0.05), (2.0, 0.0, 0.0)])
def test_how_often_a_script_passes_on_a_noisy_machine(tmp_path, slowdown, least, most):
    run = measure(synthetic_recording(tmp_path, {"forward": STEPS}))
    rng, passed = np.random.default_rng(0), []
    for _ in range(100):
        gate = new_gate()
        for number in range(22):
            for runs, seconds in zip(gate.runs, (1.0, slowdown), strict=True):
                runs[number] = replace(run, rate=run.rate / seconds / rng.lognormal(0, 0.06))
            if number + 1 in gate.schedule and gate.check(1) != "undecided":
                break
        passed.append(gate.check(1) == "passed")
    assert least <= np.mean(passed) <= most


def test_a_candidate_that_stands_still_is_the_one_named(tmp_path):
    result = compared(tmp_path, plain, lambda _: (STEPS[:50], {"info": {"status": "out_of_time", "seconds": 30}}))
    assert (result.check, result.exit_code) == ("failed", 1)
    assert result.verdict.startswith("new hangs after step 50")


def test_an_absurd_interval_reads_undecided(tmp_path):
    result = compared(tmp_path, plain, lambda number: (STEPS * (0.2, 5)[number], {}), repeats=2)
    assert result.check == "undecided"
    assert "95%" not in str(result)
    assert "undecided" in result.verdict
