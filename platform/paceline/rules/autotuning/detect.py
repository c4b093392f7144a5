"""Detect cudnn.benchmark that is on while shapes keep changing, or off while they are fixed."""

from paceline.analysis.evidence import Evidence
from paceline.analysis.trace.evidence import TraceEvidence
from paceline.analysis.trace.host import HostActivity
from paceline.core.policy import POLICY
from paceline.probe.instruments.gpu_flags import GpuFlags
from paceline.rules.cause import TraceCause
from paceline.rules.hypothesis import Hypothesis, Intervention
from paceline.rules.trace_steps import count_steps_with, is_most_steps

_CONVOLUTION = r"(?i)conv(?:olution|_?\w*\dd)"
_FIXED_SIZES = 2  # a whole batch, and the short last one of each epoch
# Shapes keep changing if there are more sizes than both of these.
_FEW_SIZES = 3
_SIZES_PER_STEP = 0.1
_TURN_OFF = "Set torch.backends.cudnn.benchmark = False, or pad the input to a few fixed sizes."


class Autotuning(TraceCause):
    """Holds the flag against the number of input sizes."""

    title = "a wrong cudnn.benchmark"
    instrument = GpuFlags
    within = ("host_sync", "cache_emptying", "launch_bound", "blocking_call")

    def in_trace(self, trace: TraceEvidence) -> list[Hypothesis]:
        # A convolution waits for the GPU only while it times its algorithms.
        waits = trace.doing(HostActivity.SYNCHRONISING)
        waits = waits[waits["operator"].str.contains(_CONVOLUTION)]
        steps = count_steps_with(waits, trace)
        if not is_most_steps(steps, trace):
            return []
        summary = f"cuDNN times its algorithms in {steps} of {trace.step_count} steps, as it does for each new shape."
        return [Hypothesis(summary, _TURN_OFF, trace.cost(waits.assign(us=1.0)).where)]

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        if evidence.recording.effect.get("cudnn_benchmark") is None:
            return []
        sizes = evidence.recording.steps["elements"].nunique()
        if evidence.gpu_flags.autotunes:
            return self._wrongly_on(evidence, sizes)
        return _wrongly_off(evidence, sizes)

    def unmeasured(self, evidence: Evidence) -> str | None:
        return None if evidence.gpu_flags.autotunes else super().unmeasured(evidence)

    def _wrongly_on(self, evidence: Evidence, sizes: int) -> list[Hypothesis]:
        steps = len(evidence.recording.steps)
        shapes_change = sizes > max(_FEW_SIZES, _SIZES_PER_STEP * steps)
        if not shapes_change and not (evidence.trace and self.in_trace(evidence.trace)):
            return []
        summary = (
            f"cudnn.benchmark is on, and the model's input has {sizes:,} sizes in {steps:,} steps. "
            "cuDNN times all its algorithms for each."
        )
        intervention = Intervention({"cudnn_benchmark": False}, "With it off")
        where = evidence.gpu_flags.autotuning_site
        return [Hypothesis(summary, _TURN_OFF, where, (intervention,), from_first_step=True)]


def _wrongly_off(evidence: Evidence, sizes: int) -> list[Hypothesis]:
    trace = evidence.trace
    if trace is None or not 0 < sizes <= _FIXED_SIZES:
        return []
    cost = trace.cost(trace.work[trace.work["operator"].str.contains(_CONVOLUTION)])
    if cost.share < POLICY.usual_input_share:
        return []
    summary = f"Convolutions of fixed shapes take {cost.share:.0%} of the time, with algorithms that cuDNN guesses."
    fix = "Set torch.backends.cudnn.benchmark = True."
    intervention = Intervention({"cudnn_benchmark": True}, "With it timing them")
    where = evidence.gpu_flags.autotuning_site or cost.where
    return [Hypothesis(summary, fix, where, (intervention,), constant=True, speculative=True)]
