"""Detect copies to the GPU that no compute hides, or that make the host wait."""

from collections.abc import Iterable

from paceline.analysis.evidence import Evidence
from paceline.analysis.trace.evidence import TraceEvidence
from paceline.analysis.trace.host import HostActivity
from paceline.core.change import Experiment
from paceline.core.policy import POLICY
from paceline.core.units import ms, number
from paceline.rules.cause import TraceCause
from paceline.rules.hypothesis import Hypothesis, Intervention

_MANY_COPIES_PER_STEP = 20  # a batch has only a few tensors
_SMALL_BYTES = 1 << 16  # such a copy takes less time than its call
_VISIBLE_SHARE = 0.01  # shares are shown in whole percents
_JOIN_FIX = "Join the small tensors before copying them, and make constants once, on the GPU."
_PIN_FIX = "Pass pin_memory=True to the DataLoader, and copy with .to(device, non_blocking=True)."
_OVERLAP_FIX = "Copy the next batch on a second stream while this one trains, or send fewer bytes: uint8, not floats."


class HostTransfer(TraceCause):
    """Tells three faults apart: many small copies, copies from pageable memory, and large copies."""

    title = "slow copies to the GPU"
    within = ("costly_line", "tiny_operations", "slow_conversion")
    on_one_statement = True

    def in_trace(self, trace: TraceEvidence) -> list[Hypothesis]:
        copies = trace.kernels("HtoD")
        cost = trace.cost(copies, trace.doing(HostActivity.UPLOADING))
        held_back = trace.held_back(HostActivity.UPLOADING)
        share = cost.share + held_back
        if share < POLICY.kernel_share or copies.empty:
            return []
        per_step = len(copies) / trace.step_count
        summary = (
            f"{number(per_step)} copies to the GPU a step keep it from computing for {ms(cost.ms)}, {cost.share:.0%}."
        )
        if held_back >= _VISIBLE_SHARE:
            summary += f" They also make the host wait, which idles the GPU up to {held_back:.0%} more."

        known_sizes = copies["bytes"][copies["bytes"] >= 0]
        pageable_ms = trace.cost(trace.kernels("HtoD.*Pageable")).ms
        fix = _OVERLAP_FIX
        if per_step >= _MANY_COPIES_PER_STEP and len(known_sizes) and known_sizes.median() < _SMALL_BYTES:
            summary += f" Half are of {known_sizes.median():,.0f} bytes or less."
            fix = _JOIN_FIX
        elif pageable_ms > trace.cost(copies).ms / 2:
            summary += f" Those from pageable memory take {ms(pageable_ms)}."
            fix = _PIN_FIX
        return [Hypothesis(summary, fix, cost.where, share=share)]

    def interventions(self, hypothesis: Hypothesis, evidence: Evidence) -> Iterable[Intervention]:
        if hypothesis.fix == _JOIN_FIX and hypothesis.where:
            fix = "Make this tensor once, before the loop, and keep it on the GPU."
            edit = evidence.edit(Experiment.MEMOIZE, hypothesis.where)
            return [Intervention({}, "With its value kept", fix, edits=(edit,))]
        if hypothesis.fix != _PIN_FIX:
            return []
        if evidence.recording.effect.get("pin_memory") is False:
            return [Intervention({"pin_memory": True}, "With pinned batches", decisive=False)]
        fix = "Call pin_memory() on the data once, and copy its slices with .to(device, non_blocking=True)."
        return [Intervention({"keep_pinned": True}, "Copied from pinned memory", fix, decisive=False)]
