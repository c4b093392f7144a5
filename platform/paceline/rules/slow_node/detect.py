"""Detect a node whose ranks are late, whichever ranks they are."""

from paceline.analysis.evidence import Evidence
from paceline.core.units import ms
from paceline.rules.cause import JobCause
from paceline.rules.hypothesis import Hypothesis


class SlowNode(JobCause):
    """Goes by the reruns in which the ranks were moved to other nodes."""

    title = "a slow node"
    within = ("straggler", "cpu_contention")

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        job, node = evidence.job, evidence.slow_node
        if job is None or node is None:
            return []
        late_after_moving = sorted({rerun.latest.rank for rerun in evidence.swapped})
        summary = (
            f"The others wait {ms(job.latest.late_ms)} a step for node {node}. With the ranks moved to other nodes "
            f"they waited for rank {' and '.join(map(str, late_after_moving))}, which was then on {node}, in each of "
            f"{len(evidence.swapped)} runs. So it follows the node, not the rank."
        )
        where = job.extras[0].row.where if job.extras else None
        if where:
            summary += " Its extra time is in this statement."
            fix = f"Leave {node} out, or look at its disk, its network and clocks and other programs."
        else:
            summary += " All its statements are slower."
            fix = f"Leave {node} out, or look at its clocks and other programs."
        return [Hypothesis(summary, fix, where, share=job.compared.waiting_share, rank=job.latest.rank, shown=True)]

    def is_listed(self, evidence: Evidence) -> bool:
        return evidence.job is not None and len(evidence.job.nodes) > 1

    def unmeasured(self, evidence: Evidence) -> str | None:
        if evidence.job is None or not evidence.job.late_node or evidence.follows_rank:
            return None
        return "moving the ranks did not settle it" if evidence.swapped else "the ranks were not tried on other nodes"
