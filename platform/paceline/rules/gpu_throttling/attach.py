"""GPU throttling, as `attach` sees it."""

from paceline.rules.gpu_throttling import reasons
from paceline.rules.hypothesis import Hypothesis
from paceline.rules.outside import OutsideCause, OutsideView

# Not the power limit: a card is built to run into that under load.
_FAULTS = reasons.HARDWARE_SLOWDOWN | reasons.HEAT | reasons.POWER_BRAKE


class GpuThrottlingOutside(OutsideCause):
    """Suspects any GPU of the machine that NVML reports as hot or braked."""

    fix = "Look at the card's cooling and power supply."

    def suspect(self, view: OutsideView) -> list[Hypothesis]:
        masks = [int(view.metric(name)) for name in view.snapshot.hardware if name.endswith("throttle_reasons")]
        if not any(mask & _FAULTS for mask in masks):
            return []
        return [Hypothesis("A GPU of this machine has lowered its clock, for heat or for power.", self.fix)]
