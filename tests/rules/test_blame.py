"""Time that shows at one line and belongs to another."""

import numpy as np
import pytest

from paceline.analysis.evidence import Evidence
from paceline.probe.stream import DATA, FORWARD, OTHER
from paceline.rules.cause import all_causes
from paceline.rules.finding import ranked, suspects_in
from support import synthetic_recording


def sampled(folder, phase, lines, events):
    """Each line is its function, its phase, its thread if it is in another, and its seconds in each step."""
    seconds = sum(one[3] for one in lines if not one[2])
    new = [
        {"id": n, "lines": [["t.py", n, name, "work()"]], "call": None, "leaf": None, "phase": part, "place": place}
        for n, (name, part, place, _) in enumerate(lines, 1)
    ]
    ends = 1 + np.cumsum(seconds)
    samples = [(end - 1e-4, one[3][at], n) for at, end in enumerate(ends) for n, one in enumerate(lines, 1)]
    stacks = {"kind": "stacks", "new": new, "samples": [value for sample in samples if sample[1] for value in sample]}
    return Evidence(synthetic_recording(folder, {phase: seconds}, [stacks, *events]))


@pytest.mark.parametrize(("running", "named"), [(0.1, ("blocking_call", 2)), (1.0, ("growing_work", 1))])
def test_a_pass_that_waits_longer_and_longer_for_the_gil_is_not_blamed(tmp_path, running, named):
    seconds = np.linspace(0.002, 0.04, 200)
    lines = [("<module>", FORWARD, None, seconds), ("monitor", OTHER, "monitor", seconds - 0.002)]
    own = [{"kind": "gauge", "cause": "blocking_call", "step": 99 * n, "time": 1 + 2 * n} for n in range(3)]
    evidence = sampled(tmp_path, "forward", lines, [one | {"cpu_seconds": running * one["time"]} for one in own])
    found = [(one.cause, one.hypothesis.where.line) for one in ranked(suspects_in(evidence)) if one.is_measured]
    assert evidence.worsens and found == [named]


def test_keeping_whole_samples_can_prove_only_their_costliest_statement(tmp_path):
    lines = [("__getitem__", DATA, None, np.full(200, seconds)) for seconds in (0.007, 0.003)]
    loader = {"kind": "gauge", "cause": "data_loading", "step": 150, "site": None, "tensors": False, "passes": 2}
    found = all_causes()["repeated_work"].suspect(sampled(tmp_path, "data", lines, [loader | {"batches": 100}]))
    tests = {one.where.line: [intervention.label for intervention in one.interventions] for one in found}
    assert tests == {1: ["With each sample kept", "With its value kept"], 2: ["With its value kept"]}
