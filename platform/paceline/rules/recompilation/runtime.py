"""Make torch.compile do nothing."""

from typing import Any

from paceline.probe import hook_points
from paceline.probe.instruments.compiler import UsesCompile
from paceline.rules.setting import Setting


class Eager(Setting):
    """Passes `disable=True` to each call of torch.compile."""

    name = "eager"
    code = "torch.compile(..., disable=True)"
    needs = UsesCompile, "torch.compile is not used"

    def apply(self, value: Any) -> None:
        @hook_points.COMPILE.around
        def _(original: Any) -> Any:
            return lambda *args, **kwargs: original(*args, **kwargs | {"disable": True})
