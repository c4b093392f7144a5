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
    """Anomaly detection is on, for all of a step or for a part."""

    kind = "anomaly_mode"
    site: Location | None


class Anomaly(Instrument):
    """Notes each line that turns anomaly detection on."""

    name = "anomaly"
    site: frames.Place | None = None
    _was_turned_on = False  # since the last reading

    def install(self) -> None:
        # Both set_detect_anomaly and the detect_anomaly context end here.
        @wrap(self.torch, "set_anomaly_enabled")
        def _(original: Any) -> Any:
            def set_anomaly_enabled(enabled: bool, *args: Any, **kwargs: Any) -> None:
                if enabled and not self.torch.is_anomaly_enabled():
                    self.site = frames.caller()
                    self._was_turned_on = True
                original(enabled, *args, **kwargs)

            return set_anomaly_enabled

    def read(self) -> AnomalyOn | None:
        # A context around backward() alone is off again by the end of the step.
        was_on_in_step = self._was_turned_on and self.probe.steps > 1
        self._was_turned_on = False
        if self.site and (was_on_in_step or self.torch.is_anomaly_enabled()):
            return AnomalyOn(site=frames.with_source(self.site))
        return None
