"""A number type that this hardware computes slowly: half precision on most CPUs, or float64."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from paceline.causes._base import Cause, Remedy, Suspicion
from paceline.probe import frames
from paceline.probe.patching import wrap

if TYPE_CHECKING:
    from paceline.analysis.evidence import Evidence
    from paceline.probe.session import Probe

_COMPUTE_SHARE = 0.3


class SlowDtype(Cause):
    title = "a slow number type"

    def __init__(self, probe: Probe) -> None:
        import torch

        super().__init__(probe)
        self._site: frames.Place | None = None
        unusual = (torch.float16, torch.bfloat16, torch.float64)

        def watch(original: Any) -> Any:
            def call(*args: Any, **kwargs: Any) -> Any:
                given = (*args, *kwargs.values())
                if original.__name__ in ("half", "bfloat16", "double") or any(a is b for a in given for b in unusual):
                    self._site = self._site or frames.caller()
                return original(*args, **kwargs)

            return call

        for method in ("half", "bfloat16", "double", "to"):
            wrap(torch.nn.Module, method)(watch)
        wrap(torch, "set_default_dtype")(watch)

    def gauge(self) -> dict[str, Any] | None:
        site = self.probe.autocast_site or self._site
        return {"site": frames.with_source(site)} if site and self.probe.tracker.steps <= 100 else None

    @staticmethod
    def suspect(evidence: Evidence) -> list[Suspicion]:
        effect, phases = evidence.recording.last("effect"), evidence.verdict.phases
        dtype, device = effect.get("dtype", "float32"), effect.get("device", "cpu")
        compute = (phases["forward"] or 0) + (phases["backward"] or 0)
        doubtful = dtype == "float64" or (dtype in ("float16", "bfloat16") and device == "cpu")
        if not doubtful or compute < _COMPUTE_SHARE:
            return []
        readings = evidence.gauges("slow_dtype")
        hardware = evidence.recording.info.get("machine", {}).get("cpu") if device == "cpu" else device
        fix = "Compute in float32 on this hardware"
        fix += ", if the problem allows it." if dtype == "float64" else ": remove the cast or the autocast."
        return [
            Suspicion(
                summary=f"It computes in {dtype} on {hardware}; forward and backward take {compute:.0%} of the time.",
                where=evidence.line(readings[-1]["site"]) if readings else evidence.top_line(),
                fix=fix,
                remedies=(Remedy(settings={"dtype": "float32"}, label="In float32", fix=fix),),
                constant=len({event.get("dtype") for event in evidence.recording.events("effect")}) == 1,
            )
        ]
