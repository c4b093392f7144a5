"""The injected faults that act from inside the run: fewer cores, and a cold page cache."""

import contextlib
import os

from paceline.probe.plugins import ProbeApi


def install(probe: ProbeApi) -> None:
    """Inject the faults that the run's conditions ask for."""
    conditions = probe.spec.conditions
    cold_files = [os.path.abspath(path) for path in conditions.cold_files]

    def take_cores() -> None:
        if probe.steps == max(1, conditions.from_step):
            kept_cores = sorted(os.sched_getaffinity(0))[: conditions.cores]
            _confine(os.getpid(), set(kept_cores))

    def drop_from_cache() -> None:
        for path in cold_files:
            _drop_from_cache(path, sync_first=probe.steps <= 1)

    if conditions.cores:
        probe.on_every_step(take_cores)
    if cold_files:
        probe.on_every_step(drop_from_cache)


def _drop_from_cache(path: str, *, sync_first: bool) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if sync_first:
            with contextlib.suppress(OSError):
                os.fdatasync(descriptor)  # only clean pages can be dropped
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    finally:
        os.close(descriptor)


def _confine(pid: int, cores: set[int]) -> None:
    """Keep all the threads of a process, and of its descendants, to these cores."""
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError):  # it may have just ended
                os.sched_setaffinity(int(thread), cores)
                with open(f"/proc/{pid}/task/{thread}/children") as file:
                    for child in file.read().split():
                        _confine(int(child), cores)
