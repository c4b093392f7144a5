"""Detect gradients that are exchanged after every backward pass, while they accumulate."""

from paceline.analysis.evidence import Evidence
from paceline.core.units import ms
from paceline.probe.instruments.collectives import GRADIENTS, Collectives
from paceline.rules.cause import JobCause
from paceline.rules.hypothesis import Hypothesis, Intervention

_MIN_EXCHANGES_PER_UPDATE = 1.5  # a mean that rounds to two


class NeedlessSync(JobCause):
    """Holds the number of DistributedDataParallel's exchanges against the number of updates."""

    title = "gradients exchanged under accumulation"
    instrument = Collectives
    within = ("exposed_communication",)

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        job = evidence.job
        if job is None or job.replicated is None:
            return []
        per_update = job.replicated.exchanges / max(1.0, float(evidence.recording.steps["updates"].mean()))
        if per_update < _MIN_EXCHANGES_PER_UPDATE:
            return []
        for exchange in job.compared.exchanges:
            collective = exchange.collective
            if collective and collective.operation == GRADIENTS:
                break
        else:
            return []
        share = exchange.ms * (1 - 1 / per_update) / job.compared.step_ms
        if share < evidence.policy.worth_testing:
            return []
        summary = (
            f"The gradients are exchanged {per_update:.0f} times for each update, in {ms(exchange.ms)} a step. "
            f"All but the last time are needless: {share:.0%} of the time."
        )
        fix = "Run every forward and backward pass but the last before an update under `with model.no_sync():`."
        where = collective.lines[-1] if collective.lines else None
        intervention = Intervention({"sync_once": True}, "With one exchange for each update")
        return [Hypothesis(summary, fix, where, (intervention,), share=share, constant=True, explains=True)]
