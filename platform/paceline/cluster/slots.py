"""Slots: equal shares of a node's cores, in which blocks run side by side."""

import os
import time
from pathlib import Path
from typing import NamedTuple

from paceline.core.cgroups import read_text

_BARRIER_SECONDS = 30  # after which a run starts without its partners
_BARRIER_POLL_SECONDS = 0.01


class Slot(NamedTuple):
    """Slot `number` of `total` on a node. The default is the whole node."""

    number: int = 0
    total: int = 1

    @property
    def is_whole_node(self) -> bool:
        return self.total == 1


def cores_of(slot: Slot) -> tuple[int, ...]:
    """Return a slot's logical CPUs. The threads of one physical core, and the cores of one package, stay together."""
    cpus = sorted(os.sched_getaffinity(0), key=_topology)
    size = max(1, len(cpus) // slot.total)
    if size > 1:
        size -= size % 2
    start = slot.number * size % len(cpus)
    return tuple(cpus[start : start + size])


def _topology(cpu: int) -> tuple[int, int, int]:
    def read(name: str) -> int:
        return int(read_text(f"/sys/devices/system/cpu/cpu{cpu}/topology/{name}").strip() or 0)

    return read("physical_package_id"), read("core_id"), cpu


def wait_for_other_slots(key: str, slot: Slot, folder: Path) -> None:
    """Wait until a task with this key has arrived in every slot. Ray can take seconds to find a worker for each."""
    (folder / f"{key}-{slot.number}").touch()
    deadline = time.monotonic() + _BARRIER_SECONDS
    while len(list(folder.glob(f"{key}-*"))) < slot.total and time.monotonic() < deadline:
        time.sleep(_BARRIER_POLL_SECONDS)
