"""What the settings share that are on or off, and that `tune` tries both ways on a GPU."""

from collections.abc import Callable

from paceline.rules.setting import ScriptFacts, Setting


class GpuSwitch(Setting):
    can_be_off = True

    @classmethod
    def choices(cls, look: ScriptFacts) -> list[bool]:
        return [False, True] if look.on_gpu else []

    def hold(self, switch: Callable[[], None]) -> None:
        switch()
        self.probe.at_first_step.append(switch)  # the script's set-up may have set it back
