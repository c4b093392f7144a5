"""The line that chose a number type other than float32."""

from dataclasses import dataclass
from typing import Any

from paceline.core.patching import wrap
from paceline.core.values import Location
from paceline.probe import frames
from paceline.probe.events import Reading
from paceline.probe.plugins import Instrument


@dataclass(frozen=True, kw_only=True)
class Cast(Reading):
    kind = "slow_dtype"
    site: Location | None


class Casts(Instrument):
    name = "casts"
    _site: frames.Place | None = None

    def install(self) -> None:
        torch = self.torch
        unusual = (torch.float16, torch.bfloat16, torch.float64)

        def watch(original: Any) -> Any:
            def call(*args: Any, **kwargs: Any) -> Any:
                given = (*args, *kwargs.values())
                if original.__name__ in ("half", "bfloat16", "double") or any(a is b for a in given for b in unusual):
                    self._site = self._site or frames.caller()
                return original(*args, **kwargs)

            return call

        for method in ("half", "bfloat16", "double", "to"):
            wrap(torch.nn.Module, method)(watch)
        wrap(torch, "set_default_dtype")(watch)

    def read(self) -> Cast | None:
        site = self.probe.autocast_site or self._site
        return Cast(site=frames.with_source(site)) if site and self.probe.tracker.steps <= 100 else None
