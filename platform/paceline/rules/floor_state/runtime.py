"""Keep an optimizer's squared gradients from decaying to where their root is slow."""

from typing import Any

from paceline.probe.instruments.tiny_numbers import SQUARES, TinyShares
from paceline.rules.setting import Setting

STATE_FLOOR = 1e-30  # its root, 1e-15, vanishes beside any optimizer's epsilon
_EVERY_STEPS = 8


class FloorState(Setting):
    name = "floor_state"
    code = f"state['exp_avg_sq'].clamp_(min={STATE_FLOOR})  # after optimizer.step()"
    changes_arithmetic = True
    needs = TinyShares, "no number underflows"

    def apply(self, value: Any) -> None:
        self.probe.every_step.append(self._clamp)

    def _clamp(self) -> None:
        for optimizer in list(self.probe.tracker.born) if self.probe.tracker.steps % _EVERY_STEPS == 1 else ():
            for state in optimizer.state.values():
                for name in SQUARES:
                    if name in state and state[name].element_size() >= 4:
                        state[name].clamp_(min=STATE_FLOOR)
