"""cudnn.benchmark: on, where each new shape has to be timed again; or off, where one timing would serve for all."""

import numpy as np

from paceline.analysis.evidence import Evidence
from paceline.analysis.trace.evidence import TraceEvidence
from paceline.analysis.trace.host import HostActivity
from paceline.core.policy import POLICY
from paceline.probe.instruments.gpu_flags import GpuFlags
from paceline.rules.cause import Hypothesis, Intervention, TraceCause

_CONVOLUTION = r"(?i)conv(?:olution|_?\w*\dd)"
_NEW_SHAPES = 0.1  # of the steps; a short last batch in each epoch is only ever one shape
_OFF = "Set torch.backends.cudnn.benchmark = False, or pad the input to a few fixed sizes."


class Autotuning(TraceCause):
    title = "a wrong cudnn.benchmark"
    instrument = GpuFlags
    within = ("host_sync", "cache_emptying", "launch_bound", "blocking_call")

    def in_trace(self, trace: TraceEvidence) -> list[Hypothesis]:
        """A convolution waits for the GPU only while it times its algorithms."""
        waits = trace.doing(HostActivity.SYNCHRONISING)
        waits = waits[waits["operator"].str.contains(_CONVOLUTION)]
        steps = len(np.unique(np.searchsorted(trace.steps.ends, waits["start"], side="right")))
        if steps < max(2, trace.step_count / 2):
            return []
        summary = f"cuDNN times its algorithms in {steps} of {trace.step_count} steps, as it does for each new shape."
        return [Hypothesis(summary, _OFF, trace.cost(waits.assign(us=1.0)).where)]

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        flags, trace = evidence.gpu_flags, evidence.trace
        if evidence.recording.effect.get("cudnn_benchmark") is None:
            return []
        sizes, steps = evidence.recording.steps["elements"].nunique(), len(evidence.recording.steps)
        if flags.autotunes and (sizes > max(3, _NEW_SHAPES * steps) or (trace and self.in_trace(trace))):
            summary = f"cudnn.benchmark is on, and the model's input has {sizes:,} sizes in {steps:,} steps. "
            summary += "cuDNN times all its algorithms for each."
            intervention = Intervention({"cudnn_benchmark": False}, "With it off")
            return [Hypothesis(summary, _OFF, flags.autotuning_site, (intervention,), from_first_step=True)]
        if flags.autotunes or trace is None or not 0 < sizes <= 2:
            return []
        cost = trace.cost(trace.work[trace.work["operator"].str.contains(_CONVOLUTION)])
        summary = f"Convolutions of fixed shapes take {cost.share:.0%} of the time, with algorithms that cuDNN guesses."
        fix, intervention = (
            "Set torch.backends.cudnn.benchmark = True.",
            Intervention({"cudnn_benchmark": True}, "With it timing them"),
        )
        found = Hypothesis(
            summary, fix, flags.autotuning_site or cost.where, (intervention,), constant=True, speculative=True
        )
        return [found] * (cost.share >= POLICY.usual_input_share)

    def unmeasured(self, evidence: Evidence) -> str | None:
        return None if evidence.gpu_flags.autotunes else super().unmeasured(evidence)
