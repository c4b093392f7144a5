"""Detect collectives that run with no compute beside them."""

import math

from paceline.analysis.evidence import Evidence
from paceline.analysis.trace.evidence import TraceEvidence
from paceline.core.policy import POLICY
from paceline.core.units import ms
from paceline.rules.cause import TraceCause
from paceline.rules.hypothesis import Hypothesis
from paceline.storage.recording.timeline import Activity

_SHARDING_ADVICE = "Prefetch the next layer's shards, or shard over fewer ranks."
_ADVICE_BY_COLLECTIVE = {
    "AllReduce": "Use no_sync() while gradients accumulate, compress them to 16 bits, or give each rank more work.",
    "AllGather": _SHARDING_ADVICE,
    "ReduceScatter": _SHARDING_ADVICE,
    "SendRecv": "Start the exchange earlier, beside compute that does not need it, or send fewer bytes.",
}
_USUAL_ADVICE = "Communicate less often, or beside compute that does not need it."


class ExposedCommunication(TraceCause):
    """Goes by the GPU's kernels if there is a trace, and else by the ranks' times in their collectives."""

    title = "communication that compute does not hide"

    def is_listed(self, evidence: Evidence) -> bool:
        return evidence.job is not None or super().is_listed(evidence)

    def unmeasured(self, evidence: Evidence) -> str | None:
        return None if evidence.job else super().unmeasured(evidence)

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        job = evidence.job
        if job is None or evidence.trace is not None:
            return super().suspect(evidence)
        # Every job has to communicate, so this is only ever suspected, and only if it takes most of the time.
        share = job.compared.communication_share or 0
        if share < POLICY.dominant_share:
            return []
        costliest = max(job.compared.exchanges, key=lambda exchange: exchange.ms)
        summary = f"With no rank late, the ranks only communicate for {share:.0%} of the time."
        fix = "Give each rank more work for each exchange, or send less: compress the gradients to 16 bits."
        return [Hypothesis(summary, fix, job.statement_of(costliest.collective), share=share, located_from=math.inf)]

    def in_trace(self, trace: TraceEvidence) -> list[Hypothesis]:
        kernels = trace.work[trace.work["activity"] == Activity.COMMUNICATION.value]
        cost = trace.cost(kernels)
        if cost.share < POLICY.kernel_share:
            return []
        costliest_kernel = str(kernels.groupby("name", observed=True)["us"].sum().idxmax())
        collective = next((name for name in _ADVICE_BY_COLLECTIVE if name in costliest_kernel), None)
        summary = f"For {ms(cost.ms)} a step, {cost.share:.0%}, the GPU only communicates"
        advice = _USUAL_ADVICE
        if collective:
            summary += f", most of all in {collective}"
            advice = _ADVICE_BY_COLLECTIVE[collective]
        summary += ". That includes its waiting for slower ranks."
        fix = f"{advice} Compare the ranks' traces, in case one is late."
        return [Hypothesis(summary, fix, cost.where, share=cost.share)]
