"""Keep autograd's anomaly detection off, whatever the script asks."""

from typing import Any

from paceline.rules.anomaly_mode.instrument import Anomaly, AnomalyOn
from paceline.rules.setting import Setting


class AnomalyOff(Setting):
    """Ignores the script's requests, and restores the last of them when it is switched off."""

    name = "anomaly_off"
    code = "torch.autograd.set_detect_anomaly(False)"
    needs = AnomalyOn, "anomaly detection is not on"

    def toggle(self, value: Any) -> None:
        torch = self.torch
        if value:
            self._set_enabled = torch.set_anomaly_enabled
            self._note_wish(torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled())
            self._set_enabled(False)
            torch.set_anomaly_enabled = self._note_wish
        else:
            torch.set_anomaly_enabled = self._set_enabled
            torch._C.set_anomaly_enabled(*self._scripts_wish)

    def _note_wish(self, enabled: bool, check_nan: bool = True) -> None:
        self._scripts_wish = enabled, check_nan

    def worth_toggling(self) -> Any:
        return self.probe.instrument(Anomaly).site is not None
