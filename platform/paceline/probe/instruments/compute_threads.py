"""The size of torch's thread pool, and the line that set it."""

from dataclasses import dataclass

from paceline.core.patching import before
from paceline.core.values import Location
from paceline.probe import frames
from paceline.probe.events import Reading
from paceline.probe.plugins import Instrument


@dataclass(frozen=True, kw_only=True)
class PoolSize(Reading):
    kind = "thread_oversubscription"
    threads: int
    site: Location | None


class ComputeThreads(Instrument):
    name = "compute_threads"
    _site: frames.Place | None = None

    def install(self) -> None:
        before(self.torch, "set_num_threads", lambda *_: setattr(self, "_site", frames.caller()))

    def read(self) -> PoolSize:
        return PoolSize(threads=self.torch.get_num_threads(), site=frames.with_source(self._site))
