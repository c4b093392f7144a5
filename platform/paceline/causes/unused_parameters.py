"""DistributedDataParallel searches each step's graph for unused parameters, and there are none."""

from paceline.analysis.evidence import Evidence
from paceline.causes import JobCause, Remedy, Suspicion
from paceline.probe.instruments.collectives import Collectives


class UnusedParameters(JobCause):
    title = "a needless search for unused parameters"
    instrument = Collectives

    def suspect(self, evidence: Evidence) -> list[Suspicion]:
        replica = evidence.job.replicated if evidence.job else None
        if replica is None or not replica.seeks_unused or replica.has_unused is not False:
            return []
        summary = (
            "With find_unused_parameters=True each step walks the whole graph, and makes one more exchange. "
            "No step that was looked at left a parameter unused."
        )
        fix = "Pass find_unused_parameters=False, if no later step leaves one unused either."
        remedy = Remedy({"all_parameters_used": True}, "Without that search")
        return [Suspicion(summary, fix, replica.site, (remedy,), constant=True)]
