"""GPU memory goes back to the driver in every step, and has to be asked for again."""

from collections.abc import Iterable

import numpy as np

from paceline.analysis.evidence import Evidence
from paceline.analysis.trace.evidence import TraceEvidence
from paceline.analysis.trace.host import HostActivity
from paceline.core.policy import POLICY
from paceline.rules.cause import Hypothesis, Intervention, TraceCause


class CacheEmptying(TraceCause):
    title = "freeing GPU memory in every step"
    within = ("costly_line", "side_work")
    on_one_statement = True

    def in_trace(self, trace: TraceEvidence) -> list[Hypothesis]:
        pieces = trace.doing(HostActivity.ALLOCATING)
        frees = pieces[pieces["call"].isin(["cudaFree", "hipFree"])]
        steps = np.unique(np.searchsorted(trace.steps.ends, frees["start"], side="right"))
        cost = trace.cost(pieces)
        share = cost.share + trace.held_back(HostActivity.ALLOCATING)
        if len(steps) < max(2, trace.step_count / 2) or share < POLICY.kernel_share:
            return []
        summary = (
            f"Memory goes back to the driver in {len(steps)} of {trace.step_count} steps. "
            f"Freeing and allocating it idles the GPU up to {share:.0%} of the time."
        )
        fix = "Remove torch.cuda.empty_cache() from the loop. If there is none, memory is nearly full: use less."
        return [Hypothesis(summary, fix, trace.cost(frees.assign(us=1.0)).where, share=share)]

    def interventions(self, hypothesis: Hypothesis, evidence: Evidence) -> Iterable[Intervention]:
        called = hypothesis.where is not None and "empty_cache" in hypothesis.where.text
        return [Intervention({"keep_gpu_cache": True}, "Without empty_cache()", decisive=called)]
