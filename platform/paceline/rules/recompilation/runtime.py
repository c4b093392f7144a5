"""Make torch.compile do nothing."""

from typing import Any

from paceline.core.patching import wrap
from paceline.probe.instruments.compiler import UsesCompile
from paceline.rules.setting import Setting


class Eager(Setting):
    name = "eager"
    code = "torch.compile(..., disable=True)"
    needs = UsesCompile, "torch.compile is not used"

    def apply(self, value: Any) -> None:
        wrap(self.torch, "compile")(
            lambda compile: lambda *args, **kwargs: compile(*args, **kwargs | {"disable": True})
        )
