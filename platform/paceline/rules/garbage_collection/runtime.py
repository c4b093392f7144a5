"""Have the cycle collector skip what set-up has made, run rarely, and ignore the script's calls."""

import gc
from typing import Any

from paceline.probe.instruments.collector import Collector
from paceline.rules.setting import Setting


class QuietGc(Setting):
    name = "quiet_gc"
    code = "gc.freeze(); gc.set_threshold(50_000, 20, 100)  # after set-up; and no gc.collect() in the loop"

    def apply(self, value: Any) -> None:
        self.probe.at_first_step.append(lambda: self.toggle(True))

    def toggle(self, value: Any) -> None:
        if value:
            self._own = gc.collect, gc.get_threshold()
            gc.collect = lambda generation=2: 0
            gc.freeze()  # frozen objects are not walked, which also spares calls through `from gc import collect`
            gc.set_threshold(50_000, 20, 100)
        else:
            gc.collect = self._own[0]
            gc.unfreeze()
            gc.set_threshold(*self._own[1])

    def worth_toggling(self) -> bool:
        return self.probe.instrument(Collector).paused_seconds > 0.02 * self.probe.training_seconds()
