"""Copies to the GPU that no compute hides, or that make the host wait."""

from collections.abc import Iterable

from paceline.analysis.evidence import Evidence
from paceline.analysis.trace.evidence import TraceEvidence
from paceline.analysis.trace.host import HostActivity
from paceline.core.change import Experiment
from paceline.core.policy import POLICY
from paceline.core.units import ms, number
from paceline.rules.cause import Hypothesis, Intervention, TraceCause

_MANY, _SMALL_BYTES = 20, 1 << 16  # such a copy takes less time than its call
_JOIN = "Join the small tensors before copying them, and make constants once, on the GPU."
_PIN = "Pass pin_memory=True to the DataLoader, and copy with .to(device, non_blocking=True)."


class HostTransfer(TraceCause):
    title = "slow copies to the GPU"
    within = ("costly_line", "tiny_operations", "slow_conversion")
    on_one_statement = True

    def in_trace(self, trace: TraceEvidence) -> list[Hypothesis]:
        copies = trace.kernels("HtoD")
        cost = trace.cost(copies, trace.doing(HostActivity.UPLOADING))
        if (share := cost.share + trace.held_back(HostActivity.UPLOADING)) < POLICY.kernel_share or copies.empty:
            return []
        each, sizes = len(copies) / trace.step_count, copies["bytes"][copies["bytes"] >= 0]
        summary = f"{number(each)} copies to the GPU a step keep it from computing for {ms(cost.ms)}, {cost.share:.0%}."
        if share - cost.share >= 0.01:
            summary += f" They also make the host wait, which idles the GPU up to {share - cost.share:.0%} more."
        fix = "Copy the next batch on a second stream while this one trains, or send fewer bytes: uint8, not floats."
        if each >= _MANY and len(sizes) and sizes.median() < _SMALL_BYTES:
            summary += f" Half are of {sizes.median():,.0f} bytes or less."
            fix = _JOIN
        elif (pageable := trace.cost(trace.kernels("HtoD.*Pageable")).ms) > trace.cost(copies).ms / 2:
            summary += f" Those from pageable memory take {ms(pageable)}."
            fix = _PIN
        return [Hypothesis(summary, fix, cost.where, share=share)]

    def interventions(self, hypothesis: Hypothesis, evidence: Evidence) -> Iterable[Intervention]:
        if hypothesis.fix == _JOIN and hypothesis.where:
            fix = "Make this tensor once, before the loop, and keep it on the GPU."
            yield Intervention(
                {}, "With its value kept", fix, edits=(evidence.edit(Experiment.KEEP, hypothesis.where),)
            )
        elif hypothesis.fix == _PIN and evidence.recording.effect.get("pin_memory") is False:
            yield Intervention({"pin_memory": True}, "With pinned batches", decisive=False)
        elif hypothesis.fix == _PIN:
            fix = "Call pin_memory() on the data once, and copy its slices with .to(device, non_blocking=True)."
            yield Intervention({"keep_pinned": True}, "Copied from pinned memory", fix, decisive=False)
