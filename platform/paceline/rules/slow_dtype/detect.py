"""A number type that this hardware computes slowly: half precision on most CPUs, or float64."""

from paceline.analysis.evidence import Evidence
from paceline.analysis.kinds import Kind
from paceline.probe.instruments.casts import Cast, Casts
from paceline.rules.cause import Cause, Hypothesis, Intervention

_COMPUTE_SHARE = 0.3


class SlowDtype(Cause):
    title = "a slow number type"
    instrument = Casts
    spreads_as = Kind.MODEL

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        effect, phases = evidence.recording.effect, evidence.verdict.phases
        dtype, device = effect.get("dtype", "float32"), effect.get("device", "cpu")
        compute = (phases["forward"] or 0) + (phases["backward"] or 0)
        doubtful = dtype == "float64" or (dtype in ("float16", "bfloat16") and device == "cpu")
        if not doubtful or compute < _COMPUTE_SHARE:
            return []
        hardware = evidence.recording.info.machine.cpu if device == "cpu" else device
        summary = f"It computes in {dtype} on {hardware}; forward and backward take {compute:.0%} of the time."
        fix = "Compute in float32 on this hardware"
        fix += ", if the problem allows it." if dtype == "float64" else ": remove the cast or the autocast."
        where = casts[-1].site if (casts := evidence.events(Cast)) else evidence.top_line()
        constant = len({one.get("dtype") for one in evidence.recording.effects}) == 1
        return [Hypothesis(summary, fix, where, (Intervention({"dtype": "float32"}, "In float32"),), constant=constant)]
