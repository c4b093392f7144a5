"""The findings of a profiler's trace. Nothing can be run again, so none is proven."""

from dataclasses import dataclass

from paceline.analysis.trace.evidence import TraceEvidence
from paceline.rules.cause import Hypothesis, all_causes
from paceline.rules.finding import FindingStatus


@dataclass(frozen=True)
class TraceFinding:
    cause: str
    hypothesis: Hypothesis

    @property
    def status(self) -> FindingStatus:
        large = (self.hypothesis.share or 0) >= self.hypothesis.located_from
        return FindingStatus.LOCATED if large and self.hypothesis.where else FindingStatus.SUSPECTED

    @property
    def ceiling(self) -> float | None:
        return None if self.hypothesis.share is None else 1 / (1 - min(self.hypothesis.share, 0.99))


def findings_in(trace: TraceEvidence) -> list[TraceFinding]:
    """Most time lost first. With no steps there are none, since the start-up cannot be told from the training."""
    causes = all_causes() if trace.steps.count else {}
    found = [TraceFinding(name, one) for name, cause in causes.items() for one in cause.in_trace(trace)]
    explained = {name for one in found for name in causes[one.cause].within if not causes[name].general}
    return sorted((one for one in found if one.cause not in explained), key=lambda one: -(one.hypothesis.share or 0))
