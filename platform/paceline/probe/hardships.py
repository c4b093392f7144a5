"""The imposed conditions that act from inside the run: fewer cores, a cold page cache."""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from paceline.probe.session import Probe


def install(probe: Probe) -> None:
    conditions = probe.spec.conditions
    cores, files = conditions.get("cores"), [os.path.abspath(path) for path in conditions.get("cold_files", ())]

    def take_cores() -> None:
        if probe.tracker.steps == max(1, conditions["from_step"]):
            _confine(os.getpid(), set(sorted(os.sched_getaffinity(0))[:cores]))

    def chill() -> None:
        for path in files:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                if probe.tracker.steps <= 1:
                    with contextlib.suppress(OSError):
                        os.fdatasync(descriptor)  # only clean pages can be dropped
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            finally:
                os.close(descriptor)

    probe.every_step += [action for action, wanted in ((take_cores, cores), (chill, files)) if wanted]


def _confine(pid: int, cores: set[int]) -> None:
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError):  # it may have just ended
                os.sched_setaffinity(int(thread), cores)
                with open(f"/proc/{pid}/task/{thread}/children") as file:
                    for child in file.read().split():
                        _confine(int(child), cores)
