"""Whichever ranks of a job are on one node, the others wait for them."""

from paceline.analysis.evidence import Evidence
from paceline.core.units import ms
from paceline.rules.cause import Hypothesis, JobCause


class SlowNode(JobCause):
    title = "a slow node"
    within = ("straggler", "cpu_contention")

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        if (job := evidence.job) is None or (node := evidence.slow_node) is None:
            return []
        late, others = job.latest, sorted({one.latest.rank for one in evidence.swapped})
        summary = (
            f"The others wait {ms(late.late_ms)} a step for node {node}. With the ranks moved to other nodes they "
            f"waited for rank {' and '.join(map(str, others))}, which was then on {node}, in each of "
            f"{len(evidence.swapped)} runs. So it follows the node, not the rank."
        )
        where = job.extras[0].row.where if job.extras else None
        summary += " Its extra time is in this statement." if where else " All its statements are slower."
        fix = f"Leave {node} out, or look at its {'disk, its network and ' * bool(where)}clocks and other programs."
        return [Hypothesis(summary, fix, where, share=job.compared.waiting_share, rank=late.rank, shown=True)]

    def is_listed(self, evidence: Evidence) -> bool:
        return evidence.job is not None and len(evidence.job.nodes) > 1

    def unmeasured(self, evidence: Evidence) -> str | None:
        if evidence.job is None or not evidence.job.late_node or evidence.follows_rank:
            return None
        return "moving the ranks did not settle it" if evidence.swapped else "the ranks were not tried on other nodes"
