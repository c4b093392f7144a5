"""Collectives run with no compute beside them."""

import math

from paceline.analysis.evidence import Evidence
from paceline.analysis.trace.evidence import TraceEvidence
from paceline.core.policy import POLICY
from paceline.core.units import ms
from paceline.rules.cause import Hypothesis, TraceCause
from paceline.storage.recording.timeline import Activity

_SHARDS = "Prefetch the next layer's shards, or shard over fewer ranks."
_ADVICE = {
    "AllReduce": "Use no_sync() while gradients accumulate, compress them to 16 bits, or give each rank more work.",
    "AllGather": _SHARDS,
    "ReduceScatter": _SHARDS,
    "SendRecv": "Start the exchange earlier, beside compute that does not need it, or send fewer bytes.",
    "": "Communicate less often, or beside compute that does not need it.",
}


class ExposedCommunication(TraceCause):
    title = "communication that compute does not hide"

    def is_listed(self, evidence: Evidence) -> bool:
        return evidence.job is not None or super().is_listed(evidence)

    def unmeasured(self, evidence: Evidence) -> str | None:
        return None if evidence.job else super().unmeasured(evidence)

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        if (job := evidence.job) is None or evidence.trace is not None:
            return super().suspect(evidence)
        # Every job has to communicate, so this is only ever suspected, and only if it takes most of the time.
        if (share := job.compared.communication_share or 0) < POLICY.dominant_share:
            return []
        most = max(job.compared.exchanges, key=lambda one: one.ms)
        summary = f"With no rank late, the ranks only communicate for {share:.0%} of the time."
        fix = "Give each rank more work for each exchange, or send less: compress the gradients to 16 bits."
        return [Hypothesis(summary, fix, job.statement_of(most.collective), share=share, located_from=math.inf)]

    def in_trace(self, trace: TraceEvidence) -> list[Hypothesis]:
        kernels = trace.work[trace.work["activity"] == Activity.COMMUNICATION.value]
        if (cost := trace.cost(kernels)).share < POLICY.kernel_share:
            return []
        most = str(kernels.groupby("name", observed=True)["us"].sum().idxmax())
        kind = next((one for one in _ADVICE if one in most), "")
        summary = (
            f"For {ms(cost.ms)} a step, {cost.share:.0%}, the GPU only communicates"
            f"{f', most of all in {kind}' * bool(kind)}. That includes its waiting for slower ranks."
        )
        return [
            Hypothesis(
                summary,
                f"{_ADVICE[kind]} Compare the ranks' traces, in case one is late.",
                cost.where,
                share=cost.share,
            )
        ]
