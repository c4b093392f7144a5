"""A trial under the real profiler."""

import pytest

from paceline.analysis.trace.evidence import TraceEvidence
from paceline.probe.spec import TracePlan
from support import PRELUDE, SGD


def test_a_trial_on_the_cpu_gives_a_timeline_by_statement(record):
    script = """
        import time
        for step in range(9):
            time.sleep(
                0.03
            )
            update(optimizer)
    """
    trace = TraceEvidence(record(PRELUDE, SGD, script, trace=TracePlan(start=2, stop=7), steps=7).timeline)
    assert (trace.step_count, trace.device, trace.account.rows[0].where.text) == (4, None, "time.sleep(0.03)")
    assert sum(row.share for row in trace.account.rows) == pytest.approx(1)


def test_a_script_with_a_profiler_of_its_own_keeps_it(record):
    script = (
        "with torch.profiler.profile() as own:\n    for _ in range(9): update(optimizer)\nprint(len(own.events()) > 99)"
    )
    run = record(PRELUDE, SGD, script, trace=TracePlan(start=2, stop=5))
    assert (run.timeline, run.output) == (None, "True\n")
