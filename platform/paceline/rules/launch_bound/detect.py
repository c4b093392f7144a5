"""The GPU runs its kernels faster than the host can launch them."""

from collections.abc import Iterable
from dataclasses import replace

from paceline.analysis.evidence import Evidence
from paceline.analysis.gpu import gpu_use
from paceline.analysis.kinds import Kind
from paceline.analysis.trace.evidence import TraceEvidence
from paceline.analysis.trace.host import HostActivity
from paceline.core.policy import POLICY
from paceline.core.units import ms, size
from paceline.rules.cause import Hypothesis, Intervention, TraceCause
from paceline.rules.compile.runtime import GRAPHS
from paceline.rules.fused.runtime import FUSABLE
from paceline.storage.recording.timeline import Activity

_SAFE_SHARE = 0.8  # of the memory; CUDA itself and fragments take the rest
_MOST_TIMES = 100  # so little memory in use says nothing more exact


class LaunchBound(TraceCause):
    title = "kernels shorter than their launches"

    def in_trace(self, trace: TraceEvidence) -> list[Hypothesis]:
        idle, kernels = (
            trace.doing(HostActivity.DISPATCHING),
            trace.work[trace.work["activity"] == Activity.COMPUTE.value],
        )
        cost = trace.cost(idle)
        share = cost.share - sum(
            map(trace.held_back, (HostActivity.SYNCHRONISING, HostActivity.UPLOADING, HostActivity.ALLOCATING))
        )
        if kernels.empty or share < POLICY.locating_share:
            return []
        count, usual = len(kernels) / trace.step_count, (kernels["end"] - kernels["start"]).median()
        summary = (
            f"The GPU idles {ms(share * trace.step_ms)} a step, {share:.0%}, until the host has launched more. "
            f"A step has {count:,.0f} kernels, half of them of {usual:,.0f} us or less."
        )
        fix = "Launch fewer kernels: a larger batch, or torch.compile, whose mode='reduce-overhead' uses CUDA graphs."
        if (update := trace.cost(idle[idle["phase"] == "optimizer"]).share) >= POLICY.kernel_share:
            fix += f" The optimizer's launches idle it {update:.0%} of the time: pass fused=True."
        return [Hypothesis(summary, fix, cost.where, share=share)]

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        # The host's other work idles the GPU too, and has causes of its own.
        dispatch = evidence.account.share_of(Kind.DISPATCH)
        found = super().suspect(evidence) if dispatch >= POLICY.locating_share else []
        more = _room_for_a_batch(evidence)
        found = [replace(one, share=min(one.share or 0, dispatch), fix=one.fix + more) for one in found]
        return [] if evidence.gpu_flags.blocking else found

    def interventions(self, hypothesis: Hypothesis, evidence: Evidence) -> Iterable[Intervention]:
        effect = evidence.recording.effect
        if "fused=True" in hypothesis.fix and evidence.owners.trained.optimizer in FUSABLE and not effect.get("fused"):
            yield Intervention(
                {"fused": True}, "With a fused optimizer", "Pass fused=True to the optimizer.", decisive=False
            )
        if evidence.recording.has_module and not effect.get("compile"):
            fix = f"Call model.compile(mode='{GRAPHS}'), which launches each pass as one CUDA graph."
            yield Intervention({"compile": GRAPHS}, "Compiled, with CUDA graphs", fix, decisive=False)


def _room_for_a_batch(evidence: Evidence) -> str:
    use, card = gpu_use(evidence.recording), evidence.recording.gpu
    if not (use and use.reserved_bytes and card and card.memory_bytes):
        return ""
    held, whole = use.reserved_bytes / 2**30, card.memory_bytes / 2**30
    times = int(_SAFE_SHARE * whole / held)
    room = f"about {times}" if times <= _MOST_TIMES else f"over {_MOST_TIMES}"
    ending = f": room for {room} times the batch." if times >= 2 else "."
    return f" It holds {size(use.reserved_bytes)} of the GPU's {whole:.0f} GB{ending}"
