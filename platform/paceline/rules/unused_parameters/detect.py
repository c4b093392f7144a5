"""Detect a search for unused parameters that never finds one."""

from paceline.analysis.evidence import Evidence
from paceline.probe.instruments.collectives import Collectives
from paceline.rules.cause import JobCause
from paceline.rules.hypothesis import Hypothesis, Intervention


class UnusedParameters(JobCause):
    """Reports find_unused_parameters=True, if every checked step used all the parameters."""

    title = "a needless search for unused parameters"
    instrument = Collectives

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        replica = evidence.job.replicated if evidence.job else None
        if replica is None or not replica.seeks_unused or replica.has_unused is not False:
            return []
        summary = (
            "With find_unused_parameters=True each step walks the whole graph, and makes one more exchange. "
            "No step that was looked at left a parameter unused."
        )
        fix = "Pass find_unused_parameters=False, if no later step leaves one unused either."
        intervention = Intervention({"all_parameters_used": True}, "Without that search")
        return [Hypothesis(summary, fix, replica.site, (intervention,), constant=True)]
