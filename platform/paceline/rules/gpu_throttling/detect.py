"""Detect a GPU that lowers its clock, for heat or for power."""

import math

from paceline.analysis.evidence import Evidence
from paceline.probe.events import OnGpu
from paceline.rules.cause import Cause
from paceline.rules.gpu_throttling import reasons
from paceline.rules.hypothesis import Hypothesis

_COOLING_FIX = "Improve its cooling: clean the fans, and give it air."
_POWER_FIX = "Raise its power limit (nvidia-smi -pl), or check its power supply."
_REASONS = (
    (reasons.HEAT, "heat", _COOLING_FIX),
    (reasons.POWER_BRAKE, "a power brake", _POWER_FIX),
    (reasons.HARDWARE_SLOWDOWN, "a hardware slowdown", _COOLING_FIX),
    (reasons.POWER_LIMIT, "a lowered power limit", _POWER_FIX),
)
# A healthy card's clock varies under load, and seldom stays at its maximum.
_FALLEN_CLOCK_RATIO = 0.85  # of the clock in the fast steps
_LOW_CLOCK_RATIO = 0.65  # of the maximum
_LOWERED_LIMIT_RATIO = 0.95  # of the default power limit
_MIN_THROTTLED_SHARE = 0.3  # of the samples; a brief dip explains no slow run


class GpuThrottling(Cause):
    """Reports a low clock for which NVML gives a reason."""

    title = "GPU throttling"
    needs_gpu = True
    within = ("growing_work", "blocking_call")

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        gpu = evidence.recording.gpu
        if gpu is None or self.unmeasured(evidence):
            return []
        prefix = f"gpu_{gpu.index}_"
        clock_mhz = evidence.hardware(prefix + "clock_mhz") or 0
        earlier_mhz = evidence.hardware(prefix + "clock_mhz", fast=True) or 0
        fell = evidence.verdict.changes and clock_mhz < _FALLEN_CLOCK_RATIO * earlier_mhz
        if not fell and clock_mhz >= _LOW_CLOCK_RATIO * (gpu.max_clock_mhz or 0):
            return []
        masks = evidence.hardware_in_window()[prefix + "throttle_reasons"].dropna().astype(int)
        default_watts = gpu.default_power_limit_watts or 0
        limit_is_lowered = (gpu.power_limit_watts or math.inf) < _LOWERED_LIMIT_RATIO * default_watts
        for bits, reason, fix in _REASONS:
            if bits == reasons.POWER_LIMIT and not limit_is_lowered:
                continue  # a card is built to run into its default limit under load
            share = (masks & bits).astype(bool).mean()
            if share >= _MIN_THROTTLED_SHARE:
                usual = f"{earlier_mhz:,.0f} MHz earlier" if fell else f"{gpu.max_clock_mhz:,.0f} MHz at most"
                summary = f"The GPU runs at {clock_mhz:,.0f} MHz against {usual}, "
                summary += f"held back by {reason} {share:.0%} of the time."
                celsius = evidence.hardware(prefix + "temperature_c")
                if celsius is not None:
                    summary += f" It is at {celsius:.0f} C."
                return [Hypothesis(summary, fix, explains=fell)]
        return []

    def unmeasured(self, evidence: Evidence) -> str | None:
        if not evidence.events(OnGpu):
            return "it trained on no GPU"
        gpu = evidence.recording.gpu
        metrics = ("clock_mhz", "throttle_reasons")
        if gpu is None or any(evidence.hardware(f"gpu_{gpu.index}_{name}") is None for name in metrics):
            return "NVML does not report this device's clocks"
        return None
