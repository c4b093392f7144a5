"""The line that chose a number type other than float32."""

from dataclasses import dataclass
from typing import Any

from paceline.core.patching import wrap
from paceline.core.values import Location
from paceline.probe import frames, hook_points
from paceline.probe.events import Reading
from paceline.probe.plugins import Instrument

_LAST_READ_STEP = 100  # the line is the same from then on
_CASTING_METHODS = ("half", "bfloat16", "double")


@dataclass(frozen=True, kw_only=True)
class Cast(Reading):
    """The first line that asked for autocast, or else that cast a module or set the default type."""

    kind = "slow_dtype"
    site: Location | None


class Casts(Instrument):
    """Notes the first line that casts a module, or sets the default type, to float16, bfloat16 or float64."""

    name = "casts"
    _site: frames.Place | None = None

    def install(self) -> None:
        for method in _CASTING_METHODS:
            wrap(self.torch.nn.Module, method)(self._watching)
        hook_points.MODULE_TO.around(self._watching)
        hook_points.SET_DEFAULT_DTYPE.around(self._watching)

    def _watching(self, original: Any) -> Any:
        unusual = (self.torch.float16, self.torch.bfloat16, self.torch.float64)
        always_casts = original.__name__ in _CASTING_METHODS

        def call(*args: Any, **kwargs: Any) -> Any:
            arguments = (*args, *kwargs.values())
            casts = always_casts or any(argument is dtype for argument in arguments for dtype in unusual)
            if casts and self._site is None:
                self._site = frames.caller()
            return original(*args, **kwargs)

        return call

    def read(self) -> Cast | None:
        site = self.probe.autocast_site or self._site
        if site is None or self.probe.steps > _LAST_READ_STEP:
            return None
        return Cast(site=frames.with_source(site))
