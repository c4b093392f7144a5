"""The size of torch's thread pool, and the line that set it."""

from dataclasses import dataclass

from paceline.core.values import Location
from paceline.probe import frames, hook_points
from paceline.probe.events import Reading
from paceline.probe.plugins import Instrument


@dataclass(frozen=True, kw_only=True)
class PoolSize(Reading):
    """The size of torch's thread pool."""

    kind = "thread_oversubscription"
    threads: int
    site: Location | None


class ComputeThreads(Instrument):
    """Notes the last line that called `torch.set_num_threads`."""

    name = "compute_threads"
    _site: frames.Place | None = None

    def install(self) -> None:
        hook_points.SET_NUM_THREADS.before(self._note_site)

    def _note_site(self, *_: object) -> None:
        self._site = frames.caller()

    def read(self) -> PoolSize:
        return PoolSize(threads=self.torch.get_num_threads(), site=frames.with_source(self._site))
