"""Detect loader workers that are started afresh for every short epoch."""

from paceline.analysis.evidence import Evidence
from paceline.probe.instruments.loaders import Loaders, WorkersStarted
from paceline.rules.cause import Cause
from paceline.rules.hypothesis import Hypothesis, Intervention

_MIN_RESTARTS = 2  # one slow batch may be chance


class WorkerRestart(Cause):
    """Holds the wait for each epoch's first batch against the wait for the others."""

    title = "restarting loader workers"
    instrument = Loaders
    within = ("data_loading", "blocking_call")

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        starts = evidence.events(WorkersStarted)
        steps = evidence.recording.steps.reset_index(drop=True)
        # The first start, and the first step, are start-up.
        is_restart = steps.index.isin(steps["end"].searchsorted([start.time for start in starts[1:]]))
        restart_waits = steps["data"][is_restart]
        other_waits = steps["data"][1:][~is_restart[1:]]
        usual_wait = other_waits.median() if len(other_waits) else 0.0
        share = float((restart_waits - usual_wait).sum() / max(steps["seconds"][1:].sum(), 1e-9))
        is_large = share >= evidence.policy.worth_testing  # false for NaN too
        if len(restart_waits) < _MIN_RESTARTS or not is_large:
            return []

        summary = (
            f"Workers are started {len(starts):,} times. An epoch's first batch takes "
            f"{1000 * restart_waits.median():,.0f} ms, the others {1000 * usual_wait:.1f} ms: {share:.0%} of the time."
        )
        if starts[-1].new_loader:
            fix = "Make the DataLoader once, outside the epoch loop, and pass persistent_workers=True."
            tested = "Pass num_workers=0. Not tested: one DataLoader for all epochs, with persistent workers."
            intervention = Intervention({"workers": 0}, "With no workers to start", tested, decisive=False)
        else:
            fix = "Pass persistent_workers=True."
            intervention = Intervention({"persistent_workers": True}, "With persistent workers")
        constant = not evidence.wait_grows
        return [Hypothesis(summary, fix, starts[-1].site, (intervention,), share=share, constant=constant)]
