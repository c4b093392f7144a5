"""Each launch returns only when its kernel has ended, as with CUDA_LAUNCH_BLOCKING=1."""

from paceline.analysis.evidence import Evidence
from paceline.analysis.trace.evidence import TraceEvidence
from paceline.analysis.trace.host import HostActivity
from paceline.probe.instruments.gpu_flags import GpuFlags
from paceline.rules.cause import Hypothesis, Intervention, TraceCause
from paceline.storage.recording.timeline import Activity

_CLEAR_US, _FEWEST = 20, 20  # a shorter kernel can end during an ordinary launch


class BlockingLaunches(TraceCause):
    title = "blocking launches"
    within = ("launch_bound",)
    instrument = GpuFlags

    def in_trace(self, trace: TraceEvidence) -> list[Hypothesis]:
        work = trace.work.dropna(subset="launch_end")
        kernels = work[(work["activity"] == Activity.COMPUTE.value) & (work["end"] - work["start"] > _CLEAR_US)]
        if len(kernels) < _FEWEST or (blocked := (kernels["launch_end"] >= kernels["end"]).mean()) < 0.95:
            return []
        summary = f"{blocked:.0%} of the launches return only after their kernel, so host and GPU never work together."
        fix = "Unset CUDA_LAUNCH_BLOCKING (AMD_SERIALIZE_KERNEL or HIP_LAUNCH_BLOCKING on ROCm): it is for debugging."
        return [Hypothesis(summary, fix, share=trace.cost(trace.doing(HostActivity.DISPATCHING)).share)]

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        if (name := evidence.gpu_flags.blocking) is None:
            return []
        where, seen = evidence.gpu_flags.blocking_site, next(iter(super().suspect(evidence)), None)
        summary = f"{name} is set{' in the environment' * (where is None)}. "
        summary += seen.summary if seen else "Each launch then waits for its kernel."
        intervention, share = Intervention({"async_launches": True}, "With it unset"), seen.share if seen else None
        return [
            Hypothesis(
                summary, f"Unset {name}: it is for debugging.", where, (intervention,), share=share, constant=True
            )
        ]

    def unmeasured(self, evidence: Evidence) -> str | None:
        return None
