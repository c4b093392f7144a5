"""What is kept of each trace file, and how the traces of a job's ranks compare."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paceline.analysis.account import Account
from paceline.analysis.trace.evidence import DeviceShares, TraceEvidence
from paceline.core.policy import POLICY
from paceline.report.sections import Section
from paceline.rules.detection import suspects_in_trace
from paceline.rules.finding import Finding
from paceline.rules.ranking import ranked_in_trace

_USUAL_WAIT_QUANTILE = 0.75  # of the ranks: most of them, not one outlier, must wait for a straggler


@dataclass(frozen=True, kw_only=True)
class TraceSummary:
    """All that is shown of one trace. Its events, which can take gigabytes, are not kept."""

    file: str
    rank: int | None
    world_size: int | None
    steps: int
    step_ms: float | None
    phases: dict[str, float | None]
    gpu_name: str | None
    shares: DeviceShares | None
    account: Account
    findings: Sequence[Finding[None]]
    notes: Sequence[str]
    picture: Sequence[Section]  # of a usual step


def summarise(trace: TraceEvidence, notes: Sequence[str], picture: Sequence[Section]) -> TraceSummary:
    return TraceSummary(
        file=trace.timeline.name,
        rank=trace.timeline.rank if trace.timeline.world_size else None,
        world_size=trace.timeline.world_size,
        steps=trace.steps.count,
        step_ms=trace.step_ms if trace.steps.count else None,
        phases=trace.phases,
        gpu_name=trace.device.name if trace.device else None,
        shares=trace.shares,
        account=trace.account,
        findings=ranked_in_trace(suspects_in_trace(trace)),
        notes=notes,
        picture=picture,
    )


class TraceSet:
    """The traces that were given together. Of ranks, the one that waits least for the others leads; else the first."""

    def __init__(self, traces: Sequence[TraceSummary]) -> None:
        self.are_ranks = _are_ranks_of_one_job(traces)
        self.traces = traces
        self.lead = traces[0]
        if self.are_ranks:
            self.traces = sorted(traces, key=lambda trace: trace.rank or 0)
            self.lead = min(self.traces, key=_collective_share)

    @property
    def waiting_share(self) -> float | None:
        """How much longer the others are in collectives. A collective's kernel runs until the last rank joins it."""
        if not self.are_ranks or any(trace.shares is None for trace in self.traces):
            return None
        shares = [_collective_share(trace) for trace in self.traces]
        return float(np.quantile(shares, _USUAL_WAIT_QUANTILE, method="higher")) - min(shares)

    @property
    def straggler(self) -> int | None:
        return self.lead.rank if (self.waiting_share or 0) >= POLICY.straggler_share else None


def _are_ranks_of_one_job(traces: Sequence[TraceSummary]) -> bool:
    ranks = {trace.rank for trace in traces}
    world_sizes = {trace.world_size for trace in traces}
    return len(ranks) == len(traces) > 1 and None not in ranks and len(world_sizes) == 1


def _collective_share(trace: TraceSummary) -> float:
    return trace.shares.exposed_communication_share if trace.shares else 1
