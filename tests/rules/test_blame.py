"""Time that shows at one line and belongs to another."""

from typing import NamedTuple

import numpy as np
import pytest

from paceline.analysis.evidence import Evidence
from paceline.probe.stream import DATA, FORWARD, OTHER
from paceline.rules.cause import all_causes
from paceline.rules.detection import suspects_in
from paceline.rules.ranking import ranked
from support import synthetic_recording


class Line(NamedTuple):
    """A sampled line of a made-up script."""

    function: str
    phase: int
    seconds: np.ndarray  # in each step
    thread: str | None = None  # if it is not the training's


def sampled(folder, phase, lines, events):
    """The evidence of a script of these lines, numbered from 1, with one sample of each in each step."""
    step_seconds = sum(line.seconds for line in lines if not line.thread)
    stacks = []
    for number, line in enumerate(lines, 1):
        stack = {"id": number, "lines": [["t.py", number, line.function, "work()"]], "call": None, "leaf": None}
        stacks.append(stack | {"phase": line.phase, "place": line.thread})
    samples = []
    for step, end in enumerate(1 + np.cumsum(step_seconds)):
        for number, line in enumerate(lines, 1):
            if line.seconds[step]:
                samples += [end - 1e-4, line.seconds[step], number]
    profile = {"kind": "stacks", "new": stacks, "samples": samples}
    return Evidence(synthetic_recording(folder, {phase: step_seconds}, [profile, *events]))


@pytest.mark.parametrize(("running_share", "blamed"), [(0.1, ("blocking_call", 2)), (1.0, ("growing_work", 1))])
def test_a_pass_that_waits_longer_and_longer_for_the_gil_is_not_blamed(tmp_path, running_share, blamed):
    seconds = np.linspace(0.002, 0.04, 200)
    lines = [Line("<module>", FORWARD, seconds), Line("monitor", OTHER, seconds - 0.002, "monitor")]
    readings = [
        {"kind": "gauge", "cause": "blocking_call", "step": step, "time": time, "cpu_seconds": running_share * time}
        for step, time in ((0, 1), (99, 3), (198, 5))
    ]
    evidence = sampled(tmp_path, "forward", lines, readings)
    findings = ranked(suspects_in(evidence))
    assert evidence.worsens
    assert [(finding.cause, finding.where.line) for finding in findings if finding.is_measured] == [blamed]


def test_keeping_whole_samples_can_prove_only_their_costliest_statement(tmp_path):
    lines = [Line("__getitem__", DATA, np.full(200, seconds)) for seconds in (0.007, 0.003)]
    loader = {"kind": "gauge", "cause": "data_loading", "step": 150, "site": None, "tensors": False}
    evidence = sampled(tmp_path, "data", lines, [loader | {"passes": 2, "batches": 100}])
    labels_by_line = {
        hypothesis.where.line: [intervention.label for intervention in hypothesis.interventions]
        for hypothesis in all_causes()["repeated_work"].suspect(evidence)
    }
    assert labels_by_line == {1: ["With each sample kept", "With its value kept"], 2: ["With its value kept"]}
