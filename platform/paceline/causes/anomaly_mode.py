"""Autograd's anomaly detection, left on after debugging."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from paceline.causes._base import Cause, Remedy, Suspicion, Switch
from paceline.probe import frames
from paceline.probe.patching import wrap

if TYPE_CHECKING:
    from paceline.analysis.evidence import Evidence
    from paceline.probe.session import Probe


class AnomalyMode(Cause):
    title = "anomaly detection"
    switches = (Switch("anomaly_off", "torch.autograd.set_detect_anomaly(False)"),)
    reversible = "anomaly_off"

    def __init__(self, probe: Probe) -> None:
        import torch

        super().__init__(probe)
        self._set = torch.set_anomaly_enabled
        self._off = bool(self.settings.get("anomaly_off"))
        self._wanted: tuple[Any, ...] = (False,)
        self._site: frames.Place | None = None
        self._seen = False

        # Both set_detect_anomaly and the detect_anomaly context end here.
        @wrap(torch, "set_anomaly_enabled")
        def _(original: Any) -> Any:
            def set_anomaly_enabled(enabled: bool, *args: Any, **kwargs: Any) -> None:
                if enabled and not self._wanted[0]:
                    self._site, self._seen = frames.caller(), True
                self._wanted = (enabled, *args)
                original(enabled and not self._off, *args, **kwargs)

            return set_anomaly_enabled

    def gauge(self) -> dict[str, Any] | None:
        seen, self._seen = self._seen, False
        # A context around backward() alone is off again by the end of the step.
        on = not self._off and (self._wanted[0] or (seen and self.probe.tracker.steps > 1))
        return {"site": frames.with_source(self._site)} if on else None

    def flip_value(self) -> Any:
        return (self._site is not None and not self._off) or None

    def flip(self, value: Any) -> None:
        self._off = bool(value)
        self._set(self._wanted[0] and not self._off, *self._wanted[1:])

    @staticmethod
    def idle(switch: str, evidence: Evidence) -> str | None:
        return None if evidence.gauges("anomaly_mode") else "anomaly detection is not on"

    @staticmethod
    def suspect(evidence: Evidence) -> list[Suspicion]:
        readings = evidence.gauges("anomaly_mode")
        if not readings:
            return []
        fix = "Remove the call (in Lightning, detect_anomaly=True), and use it only while hunting a NaN."
        return [
            Suspicion(
                summary=(
                    f"Anomaly detection is on from step {readings[0]['step']:,}: "
                    "it saves a traceback and checks for NaN at every operation."
                ),
                where=evidence.line(readings[-1]["site"]),
                fix=fix,
                remedies=(Remedy(settings={"anomaly_off": True}, label="With it off", fix=fix),),
                constant=readings[0]["step"] <= 2,
            )
        ]
