"""Detect launches that return only when their kernel has ended, as with CUDA_LAUNCH_BLOCKING=1."""

from paceline.analysis.evidence import Evidence
from paceline.analysis.trace.evidence import TraceEvidence
from paceline.analysis.trace.host import HostActivity
from paceline.probe.instruments.gpu_flags import GpuFlags
from paceline.rules.cause import TraceCause
from paceline.rules.hypothesis import Hypothesis, Intervention
from paceline.storage.recording.timeline import Activity

_MIN_KERNEL_US = 20  # a shorter kernel can end during an ordinary launch
_MIN_KERNELS = 20  # fewer could all end early by chance
_MIN_BLOCKED_SHARE = 0.95  # the variable blocks every launch


class BlockingLaunches(TraceCause):
    """Goes by the environment in a recording, and by the launches' times in a trace file."""

    title = "blocking launches"
    within = ("launch_bound",)
    instrument = GpuFlags

    def in_trace(self, trace: TraceEvidence) -> list[Hypothesis]:
        work = trace.work.dropna(subset="launch_end")
        kernels = work[(work["activity"] == Activity.COMPUTE.value) & (work["end"] - work["start"] > _MIN_KERNEL_US)]
        if len(kernels) < _MIN_KERNELS:
            return []
        blocked = (kernels["launch_end"] >= kernels["end"]).mean()
        if blocked < _MIN_BLOCKED_SHARE:
            return []
        summary = f"{blocked:.0%} of the launches return only after their kernel, so host and GPU never work together."
        fix = "Unset CUDA_LAUNCH_BLOCKING (AMD_SERIALIZE_KERNEL or HIP_LAUNCH_BLOCKING on ROCm): it is for debugging."
        return [Hypothesis(summary, fix, share=trace.cost(trace.doing(HostActivity.DISPATCHING)).share)]

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        variable, where = evidence.gpu_flags.blocking, evidence.gpu_flags.blocking_site
        if variable is None:
            return []
        summary = f"{variable} is set. " if where else f"{variable} is set in the environment. "
        traced = super().suspect(evidence)
        if traced:
            summary += traced[0].summary
            share = traced[0].share
        else:
            summary += "Each launch then waits for its kernel."
            share = None
        fix = f"Unset {variable}: it is for debugging."
        intervention = Intervention({"async_launches": True}, "With it unset")
        return [Hypothesis(summary, fix, where, (intervention,), share=share, constant=True)]

    def unmeasured(self, evidence: Evidence) -> str | None:
        return None  # the variable shows with no trace
