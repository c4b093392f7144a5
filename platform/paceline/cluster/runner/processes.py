"""Counters of a process and its descendants: from /proc on Linux, from psutil elsewhere."""

import contextlib
import os
import time
from collections import Counter

import psutil

from paceline.core.cgroups import read_text

_SHARING_DUTY = 0.005
# Cumulative counters, by process or thread; and levels, summed over the tree.
Reading = tuple[dict[tuple[str, int], float], dict[str, float]]


class LinuxTree:
    """Reads /proc itself: psutil has no faults or run-queue time, and its search for children
    reads every process on the machine each time."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._parents: dict[int, int] = {}
        self._tick = os.sysconf("SC_CLK_TCK")
        self._page = os.sysconf("SC_PAGE_SIZE")
        self._shared_bytes: dict[int, int] = {}
        self._sharing_due = 0.0

    def members(self) -> list[int]:
        pids = sorted(int(name) for name in os.listdir("/proc") if name.isdigit())
        self._parents = {pid: self._parents.get(pid) or self._parent(pid) for pid in pids}
        members = [self._pid]
        for member in members:
            members += [pid for pid, parent in self._parents.items() if parent == member and pid != os.getpid()]
        return members

    def _parent(self, pid: int) -> int:
        fields = _stat(pid)
        return (int(fields[1]) or -1) if fields else -1

    def read(self) -> Reading:
        counters: dict[tuple[str, int], float] = {}
        levels: Counter[str] = Counter()
        resident: dict[int, int] = {}
        for pid in self.members():
            fields = _stat(pid)
            if not fields or fields[0] == "Z":
                continue
            counters["cpu_cores", pid] = (int(fields[11]) + int(fields[12])) / self._tick
            counters["minor_faults_per_s", pid] = int(fields[7])
            counters["major_faults_per_s", pid] = int(fields[9])
            levels.update(processes=1, threads=int(fields[17]))
            resident[pid] = int(fields[21]) * self._page
            if len(io := read_text(f"/proc/{pid}/io").split()) > 11:
                counters["read_bytes_per_s", pid], counters["write_bytes_per_s", pid] = int(io[1]), int(io[3])
                counters["disk_read_bytes_per_s", pid] = int(io[9])
                counters["disk_write_bytes_per_s", pid] = int(io[11])
            if swap := read_text(f"/proc/{pid}/status").partition("VmSwap:")[2].split(maxsplit=1):
                levels.update(swap_bytes=int(swap[0]) * 1024)
            with contextlib.suppress(OSError):
                for thread in os.listdir(f"/proc/{pid}/task"):
                    if scheduling := read_text(f"/proc/{pid}/task/{thread}/schedstat").split():
                        counters["run_queue_cores", int(thread)] = int(scheduling[1]) / 1e9
                levels.update(open_files=len(os.listdir(f"/proc/{pid}/fd")))
        levels.update({"rss_bytes": self._memory(resident)} if resident else {})
        return counters, dict(levels)

    def _memory(self, resident: dict[int, int]) -> int:
        """With each page counted once, though forked workers share most of theirs."""
        if len(resident) > 1 and time.monotonic() >= self._sharing_due:
            started = time.monotonic()  # the kernel walks all page tables for this, so it is asked rarely
            self._shared_bytes = {pid: _counted_elsewhere(pid) for pid in resident}
            self._sharing_due = started + (time.monotonic() - started) / _SHARING_DUTY
        # A process that is new since then is taken to have no pages of its own yet.
        own = sum(max(0, size - self._shared_bytes.get(pid, size)) for pid, size in resident.items())
        return max(own, *resident.values())


def _counted_elsewhere(pid: int) -> int:
    lines = (line.split() for line in read_text(f"/proc/{pid}/smaps_rollup").splitlines())
    sizes = {words[0]: int(words[1]) * 1024 for words in lines if words[0] in ("Rss:", "Pss:")}
    return sizes.get("Rss:", 0) - sizes.get("Pss:", 0)


def _stat(pid: int) -> list[str]:
    return read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()


class PortableTree:
    def __init__(self, pid: int) -> None:
        self._pid = pid

    def read(self) -> Reading:
        counters: dict[tuple[str, int], float] = {}
        levels: Counter[str] = Counter()
        try:
            top = psutil.Process(self._pid)
            members = [top, *top.children(recursive=True)]
        except psutil.Error:
            return {}, {}
        for member in members:
            with contextlib.suppress(psutil.Error), member.oneshot():
                counters["cpu_cores", member.pid] = sum(member.cpu_times()[:2])
                levels.update(processes=1, threads=member.num_threads())
                levels.update(rss_bytes=member.memory_info().rss if member is top else member.memory_full_info().uss)
                if hasattr(member, "num_fds"):
                    levels.update(open_files=member.num_fds())
                if hasattr(member, "io_counters"):
                    io = member.io_counters()
                    counters["disk_read_bytes_per_s", member.pid] = io.read_bytes
                    counters["disk_write_bytes_per_s", member.pid] = io.write_bytes
        return counters, dict(levels)
