"""Memory pressure, as `attach` sees it."""

from paceline.core.units import size
from paceline.rules.hypothesis import Hypothesis
from paceline.rules.outside import OutsideCause, OutsideView

_PAGING_FAULTS_PER_S = 100  # reading mapped files causes a few major faults too


class MemoryPressureOutside(OutsideCause):
    """Suspects a training that is partly in swap, and is paging."""

    fix = "Keep less in memory."

    def suspect(self, view: OutsideView) -> list[Hypothesis]:
        swap_bytes = view.metric("swap_bytes")
        if swap_bytes <= 0 or view.metric("major_faults_per_s") < _PAGING_FAULTS_PER_S:
            return []
        return [Hypothesis(f"It has {size(swap_bytes)} in swap, and is paging.", self.fix)]
