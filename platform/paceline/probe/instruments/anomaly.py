"""Whether autograd's anomaly detection is on, and which line turned it on."""

from dataclasses import dataclass
from typing import Any

from paceline.core.patching import wrap
from paceline.core.values import Location
from paceline.probe import frames
from paceline.probe.events import Reading
from paceline.probe.plugins import Instrument


@dataclass(frozen=True, kw_only=True)
class AnomalyOn(Reading):
    kind = "anomaly_mode"
    site: Location | None


class Anomaly(Instrument):
    name = "anomaly"
    site: frames.Place | None = None
    _seen = False

    def install(self) -> None:
        # Both set_detect_anomaly and the detect_anomaly context end here.
        @wrap(self.torch, "set_anomaly_enabled")
        def _(original: Any) -> Any:
            def set_anomaly_enabled(enabled: bool, *args: Any, **kwargs: Any) -> None:
                if enabled and not self.torch.is_anomaly_enabled():
                    self.site, self._seen = frames.caller(), True
                original(enabled, *args, **kwargs)

            return set_anomaly_enabled

    def read(self) -> AnomalyOn | None:
        seen, self._seen = self._seen, False
        # A context around backward() alone is off again by the end of the step.
        on = self.torch.is_anomaly_enabled() or (seen and self.probe.tracker.steps > 1)
        return AnomalyOn(site=frames.with_source(self.site)) if on and self.site else None
