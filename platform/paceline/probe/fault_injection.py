"""The imposed conditions that act from inside the run: fewer cores, a cold page cache."""

import contextlib
import os
from collections.abc import Callable

from paceline.core.workload.conditions import Conditions
from paceline.probe.tracker import Tracker


def after_each_step(conditions: Conditions, tracker: Tracker) -> list[Callable[[], None]]:
    files = [os.path.abspath(path) for path in conditions.cold_files]

    def take_cores() -> None:
        if tracker.steps == max(1, conditions.from_step):
            _confine(os.getpid(), set(sorted(os.sched_getaffinity(0))[: conditions.cores]))

    def drop_from_cache() -> None:
        for path in files:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                if tracker.steps <= 1:
                    with contextlib.suppress(OSError):
                        os.fdatasync(descriptor)  # only clean pages can be dropped
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            finally:
                os.close(descriptor)

    return [action for action, wanted in ((take_cores, conditions.cores), (drop_from_cache, files)) if wanted]


def _confine(pid: int, cores: set[int]) -> None:
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError):  # it may have just ended
                os.sched_setaffinity(int(thread), cores)
                with open(f"/proc/{pid}/task/{thread}/children") as file:
                    for child in file.read().split():
                        _confine(int(child), cores)
