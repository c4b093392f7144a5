"""Loader workers that are started afresh for every epoch, when epochs are short."""

from paceline.analysis.evidence import Evidence
from paceline.probe.instruments.loaders import Loaders, WorkersStarted
from paceline.rules.cause import Cause, Hypothesis, Intervention


class WorkerRestart(Cause):
    title = "restarting loader workers"
    instrument = Loaders
    within = ("data_loading", "blocking_call")

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        events, steps = evidence.events(WorkersStarted), evidence.recording.steps.reset_index(drop=True)
        firsts = steps.index.isin(steps["end"].searchsorted([event.time for event in events[1:]]))
        usual = steps["data"][1:][~firsts[1:]].median() if (~firsts[1:]).any() else 0.0
        wait = steps["data"][firsts]
        share = (wait - usual).sum() / max(steps["seconds"][1:].sum(), 1e-9)
        if len(wait) < 2 or not share >= evidence.policy.worth_testing:
            return []
        summary = (
            f"Workers are started {len(events):,} times. An epoch's first batch takes "
            f"{1000 * wait.median():,.0f} ms, the others {1000 * usual:.1f} ms: {share:.0%} of the time."
        )
        fix, intervention = (
            "Pass persistent_workers=True.",
            Intervention({"persistent_workers": True}, "With persistent workers"),
        )
        if events[-1].new_loader:
            fix = "Make the DataLoader once, outside the epoch loop, and pass persistent_workers=True."
            tested = "Pass num_workers=0. Not tested: one DataLoader for all epochs, with persistent workers."
            intervention = Intervention({"workers": 0}, "With no workers to start", tested, decisive=False)
        return [
            Hypothesis(
                summary, fix, events[-1].site, (intervention,), share=float(share), constant=not evidence.wait_grows
            )
        ]
