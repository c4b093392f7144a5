"""How often each line reads a value back from the GPU, in the steps that a trial inspects.

Nothing is wrapped for this. torch.compile and tensor subclasses know a tensor's methods by identity, so a real
training is left with torch's own, and its reads are not counted.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from paceline.core.values import Location
from paceline.probe import frames
from paceline.probe.events import Reading
from paceline.probe.plugins import Instrument

_READS = (
    *("item", "tolist", "cpu", "nonzero"),
    *("__bool__", "__float__", "__int__", "__index__", "__format__", "__repr__"),
)
_MOST_REPORTED = 8


@dataclass(frozen=True, kw_only=True)
class ReadBackCounts(Reading):
    """The lines with the most reads in so many inspected steps."""

    kind = "host_sync"
    steps: int
    sites: tuple[tuple[Location | None, int], ...]


class ReadBacks(Instrument):
    """Counts the operations that make the host wait for a value."""

    name = "read_backs"
    seen_any = False

    def install(self) -> None:
        self._counts: Counter[frames.Place | None] = Counter()
        self._inspected_steps: set[int] = set()
        self.probe.on_operation(self._on_operation)

    def _on_operation(self, name: str, args: Any, kwargs: Any) -> None:
        if self.probe.gpu is None:
            return
        self._inspected_steps.add(self.probe.steps)
        if name in _READS and args and getattr(args[0], "is_cuda", False):
            self._counts[frames.caller()] += 1
            self.seen_any = True

    def read(self) -> ReadBackCounts | None:
        if not self._inspected_steps:
            return None
        sites = tuple((frames.with_source(site), count) for site, count in self._counts.most_common(_MOST_REPORTED))
        reading = ReadBackCounts(steps=len(self._inspected_steps), sites=sites)
        self._counts.clear()
        self._inspected_steps.clear()
        return reading
