"""Keep autograd's anomaly detection off, whatever the script asks."""

from typing import Any

from paceline.probe.instruments.anomaly import Anomaly, AnomalyOn
from paceline.rules.setting import Setting


class AnomalyOff(Setting):
    name = "anomaly_off"
    code = "torch.autograd.set_detect_anomaly(False)"
    needs = AnomalyOn, "anomaly detection is not on"

    def toggle(self, value: Any) -> None:
        torch = self.torch
        if value:
            self._set = torch.set_anomaly_enabled
            self._wanted = torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()
            self._set(False)
            torch.set_anomaly_enabled = lambda enabled, check_nan=True: setattr(self, "_wanted", (enabled, check_nan))
        else:
            torch.set_anomaly_enabled = self._set
            torch._C.set_anomaly_enabled(*self._wanted)

    def worth_toggling(self) -> Any:
        return self.probe.instrument(Anomaly).site is not None
