"""Competition for the CPU, as `attach` sees it."""

from paceline.rules.hypothesis import Hypothesis
from paceline.rules.outside import OutsideCause, OutsideView

_STOLEN_CORES = 0.15  # the host of any virtual machine steals a little


class CpuContentionOutside(OutsideCause):
    """Suspects a lack of cores that the training's own threads do not explain."""

    fix = "Give it cores of its own, or fewer workers."

    def suspect(self, view: OutsideView) -> list[Hypothesis]:
        others_have_the_cores = view.lacks_cores and not view.has_too_many_threads
        if not others_have_the_cores and view.metric("steal_cores") < _STOLEN_CORES:
            return []
        return [Hypothesis("It does not get the cores that it asks for: see the figures above.", self.fix)]
