"""Gradients are exchanged after every backward pass, though only the last before an update has to."""

from paceline.analysis.evidence import Evidence
from paceline.core.units import ms
from paceline.probe.instruments.collectives import GRADIENTS, Collectives
from paceline.rules.cause import Hypothesis, Intervention, JobCause


class NeedlessSync(JobCause):
    title = "gradients exchanged under accumulation"
    instrument = Collectives
    within = ("exposed_communication",)

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        if (job := evidence.job) is None or (replica := job.replicated) is None:
            return []
        each = replica.exchanges / max(1.0, float(evidence.recording.steps["updates"].mean()))
        exchanges = (one for one in job.compared.exchanges if one.collective and one.collective.operation == GRADIENTS)
        if each < 1.5 or (cost := next(exchanges, None)) is None:
            return []
        if (share := cost.ms * (1 - 1 / each) / job.compared.step_ms) < evidence.policy.worth_testing:
            return []
        summary = (
            f"The gradients are exchanged {each:.0f} times for each update, in {ms(cost.ms)} a step. "
            f"All but the last time are needless: {share:.0%} of the time."
        )
        fix = "Run every forward and backward pass but the last before an update under `with model.no_sync():`."
        where = next(reversed(cost.collective.lines if cost.collective else ()), None)
        intervention = Intervention({"sync_once": True}, "With one exchange for each update")
        return [Hypothesis(summary, fix, where, (intervention,), share=share, constant=True, explains=True)]
