"""Have the cycle collector skip what set-up has made, run rarely, and ignore the script's calls."""

import gc
from typing import Any

from paceline.rules.garbage_collection.instrument import Collector
from paceline.rules.setting import Setting

_RARE_THRESHOLDS = (50_000, 20, 100)
_LEAST_PAUSED_SHARE = 0.02  # of the training's time; less would not show in a test


class QuietGc(Setting):
    """Freezes the heap after the first step, and raises the collector's thresholds."""

    name = "quiet_gc"
    code = "gc.freeze(); gc.set_threshold(50_000, 20, 100)  # after set-up; and no gc.collect() in the loop"

    def apply(self, value: Any) -> None:
        self.probe.on_first_step(lambda: self.toggle(True))

    def toggle(self, value: Any) -> None:
        if value:
            self._own_collect = gc.collect
            self._own_thresholds = gc.get_threshold()
            gc.collect = lambda generation=2: 0
            gc.freeze()  # frozen objects are not walked, which also spares calls through `from gc import collect`
            gc.set_threshold(*_RARE_THRESHOLDS)
        else:
            gc.collect = self._own_collect
            gc.unfreeze()
            gc.set_threshold(*self._own_thresholds)

    def worth_toggling(self) -> bool:
        return self.probe.instrument(Collector).paused_seconds > _LEAST_PAUSED_SHARE * self.probe.training_seconds()
