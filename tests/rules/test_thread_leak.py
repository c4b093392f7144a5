"""Leaking threads, where their cost comes in bursts."""

import numpy as np
import pytest

from paceline.analysis.evidence import Evidence
from paceline.probe.instruments.threads import StartedThreads
from paceline.rules.cause import all_causes
from support import synthetic_recording

STEP = np.arange(3000)


@pytest.mark.parametrize(("slow", "explains"), [((STEP > 1500) & (STEP % 300 < 100), True), (STEP % 600 > 480, False)])
def test_leaking_threads_explain_slow_stretches_only_if_those_came_with_them(tmp_path, slow, explains):
    reading = {"kind": "gauge", "cause": StartedThreads.kind, "site": ["/train.py", 3, "f", "Thread().start()"]}
    readings = [reading | {"step": 300 * n, "time": n, "count": 1 + 2 * n, "cpu_seconds": 0.5 * n} for n in range(11)]
    evidence = Evidence(synthetic_recording(tmp_path, {"forward": np.where(slow, 0.04, 0.01)}, readings))
    (found,) = all_causes()["thread_leak"].suspect(evidence)
    assert evidence.verdict.shape == "intermittent"
    assert found.explains == (found.share >= found.located_from) == explains
