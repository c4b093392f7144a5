"""The GPU lowers its clock, for heat or for power."""

import math

from paceline.analysis.evidence import Evidence
from paceline.probe.events import OnGpu
from paceline.rules.cause import Cause, Hypothesis

_COOL = "Improve its cooling: clean the fans, and give it air."
_POWER = "Raise its power limit (nvidia-smi -pl), or check its power supply."
# NVML's bits. The others, such as being idle, are no fault.
_REASONS = (
    (0x60, "heat", _COOL),
    (0x80, "a power brake", _POWER),
    (0x08, "a hardware slowdown", _COOL),
    (0x04, "a lowered power limit", _POWER),
)
_FALLEN, _FAR_BELOW_MAXIMUM, _LOWERED = 0.85, 0.65, 0.95


class GpuThrottling(Cause):
    title = "GPU throttling"
    within = ("growing_work", "blocking_call")

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        if (gpu := evidence.recording.gpu) is None or self.unmeasured(evidence):
            return []
        prefix = f"gpu_{gpu.index}_"
        clock, before = (evidence.hardware(prefix + "clock_mhz", fast=side) or 0 for side in (False, True))
        fell = evidence.verdict.changes and clock < _FALLEN * before
        if not fell and not clock < _FAR_BELOW_MAXIMUM * (gpu.max_clock_mhz or 0):
            return []
        bits = evidence.hardware_in_stretch()[prefix + "throttle_reasons"].dropna().astype(int)
        # A card is built to run into its default limit under load.
        lowered = (gpu.power_limit_watts or math.inf) < _LOWERED * (gpu.default_power_limit_watts or 0)
        for mask, reason, fix in _REASONS if lowered else _REASONS[:-1]:
            if (share := (bits & mask).astype(bool).mean()) >= 0.3:
                usual = f"{before:,.0f} MHz earlier" if fell else f"{gpu.max_clock_mhz:,.0f} MHz at most"
                summary = (
                    f"The GPU runs at {clock:,.0f} MHz against {usual}, held back by {reason} {share:.0%} of the time."
                )
                if (heat := evidence.hardware(prefix + "temperature_c")) is not None:
                    summary += f" It is at {heat:.0f} C."
                return [Hypothesis(summary, fix, explains=fell)]
        return []

    def unmeasured(self, evidence: Evidence) -> str | None:
        if not evidence.events(OnGpu):
            return "it trained on no GPU"
        index = evidence.recording.gpu and evidence.recording.gpu.index
        known = all(evidence.hardware(f"gpu_{index}_{name}") is not None for name in ("clock_mhz", "throttle_reasons"))
        return None if known else "NVML does not report this device's clocks"
