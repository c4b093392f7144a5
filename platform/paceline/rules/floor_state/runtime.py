"""Keep an optimizer's squared gradients from decaying to where their root is slow."""

from typing import Any

from paceline.probe.instruments.tiny_numbers import SQUARES, TinyShares
from paceline.rules.setting import Setting

STATE_FLOOR = 1e-30  # its root, 1e-15, vanishes beside any optimizer's epsilon
_EVERY_STEPS = 8  # the state decays slowly, and each clamp costs a pass over it
_FLOAT32_BYTES = 4  # only so wide a type is sure to hold the floor


class FloorState(Setting):
    """Clamps the squared gradients every few steps."""

    name = "floor_state"
    code = f"state['exp_avg_sq'].clamp_(min={STATE_FLOOR})  # after optimizer.step()"
    changes_arithmetic = True
    needs = TinyShares, "no number underflows"

    def apply(self, value: Any) -> None:
        self.probe.on_every_step(self._clamp)

    def _clamp(self) -> None:
        if self.probe.steps % _EVERY_STEPS != 1:
            return
        for optimizer in self.probe.optimizers():
            for state in optimizer.state.values():
                for name in SQUARES:
                    if name in state and state[name].element_size() >= _FLOAT32_BYTES:
                        state[name].clamp_(min=STATE_FLOOR)
