"""The base of the on-or-off settings that `tune` tries both ways on a GPU."""

from collections.abc import Callable

from paceline.rules.setting import Setting, TuningFacts


class GpuSwitch(Setting):
    """A setting for which False overrides the script too."""

    can_be_off = True

    @classmethod
    def choices(cls, facts: TuningFacts) -> list[bool]:
        return [False, True] if facts.on_gpu else []

    def hold(self, switch: Callable[[], None]) -> None:
        """Call `switch` now, and again after the first step."""
        switch()
        self.probe.on_first_step(switch)  # the script's set-up may have set it back
