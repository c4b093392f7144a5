"""Have the CPU treat subnormal numbers as zero."""

from typing import Any

from paceline.probe.instruments.tiny_numbers import TinyShares
from paceline.rules.setting import Setting


class FlushDenormals(Setting):
    """Turns on torch's flushing before any work."""

    name = "flush_denormals"
    code = "torch.set_flush_denormal(True)  # before any work"
    changes_arithmetic = True
    needs = TinyShares, "no number underflows"

    def apply(self, value: Any) -> None:
        self.torch.set_flush_denormal(True)  # now, so that the pool's threads inherit it
