"""Detect GPU memory that goes back to the driver in every step."""

from collections.abc import Iterable

from paceline.analysis.evidence import Evidence
from paceline.analysis.trace.evidence import TraceEvidence
from paceline.analysis.trace.host import HostActivity
from paceline.core.policy import POLICY
from paceline.rules.cause import TraceCause
from paceline.rules.hypothesis import Hypothesis, Intervention
from paceline.rules.trace_steps import count_steps_with, is_most_steps


class CacheEmptying(TraceCause):
    """Looks for cudaFree in most steps of a trace."""

    title = "freeing GPU memory in every step"
    within = ("costly_line", "side_work")
    on_one_statement = True

    def in_trace(self, trace: TraceEvidence) -> list[Hypothesis]:
        allocating = trace.doing(HostActivity.ALLOCATING)
        frees = allocating[allocating["call"].isin(["cudaFree", "hipFree"])]
        steps = count_steps_with(frees, trace)
        share = trace.cost(allocating).share + trace.held_back(HostActivity.ALLOCATING)
        if not is_most_steps(steps, trace) or share < POLICY.kernel_share:
            return []
        summary = (
            f"Memory goes back to the driver in {steps} of {trace.step_count} steps. "
            f"Freeing and allocating it idles the GPU up to {share:.0%} of the time."
        )
        fix = "Remove torch.cuda.empty_cache() from the loop. If there is none, memory is nearly full: use less."
        return [Hypothesis(summary, fix, trace.cost(frees.assign(us=1.0)).where, share=share)]

    def interventions(self, hypothesis: Hypothesis, evidence: Evidence) -> Iterable[Intervention]:
        is_explicit = hypothesis.where is not None and "empty_cache" in hypothesis.where.text
        return [Intervention({"keep_gpu_cache": True}, "Without empty_cache()", decisive=is_explicit)]
