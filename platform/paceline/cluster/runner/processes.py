"""Counters of a process and its descendants: from /proc on Linux, from psutil elsewhere."""

import contextlib
import os
import time
from collections import Counter

import psutil

from paceline.core.cgroups import read_text

_PSS_TIME_SHARE = 0.005  # of one core, the most that is spent on asking which pages are shared

# Cumulative counters, by column and by the id of what they count (a process, thread or core).
Counters = dict[tuple[str, int], float]
# Those, and the current levels by column, summed over the tree.
Reading = tuple[Counters, dict[str, float]]

# Positions in /proc/PID/stat, counted from the field after the program's name.
_STATE, _PARENT, _MINOR_FAULTS, _MAJOR_FAULTS = 0, 1, 7, 9
_USER_TICKS, _SYSTEM_TICKS, _THREADS, _RESIDENT_PAGES = 11, 12, 17, 21
_NO_PARENT = -1
# The columns for the lines of /proc/PID/io.
_IO_COLUMNS = {
    "rchar": "read_bytes_per_s",
    "wchar": "write_bytes_per_s",
    "read_bytes": "disk_read_bytes_per_s",
    "write_bytes": "disk_write_bytes_per_s",
}


class LinuxTree:
    """A process tree, read directly from /proc.

    psutil has no page faults or run-queue time, and its search for children reads every process on the machine.
    """

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._parents: dict[int, int] = {}
        self._ticks_per_second = os.sysconf("SC_CLK_TCK")
        self._page_bytes = os.sysconf("SC_PAGE_SIZE")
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
        if not fields:
            return _NO_PARENT
        return int(fields[_PARENT]) or _NO_PARENT

    def read(self) -> Reading:
        counters: Counters = {}
        levels: Counter[str] = Counter()
        resident_bytes: dict[int, int] = {}
        for pid in self.members():
            fields = _stat(pid)
            if not fields or fields[_STATE] == "Z":
                continue
            ticks = int(fields[_USER_TICKS]) + int(fields[_SYSTEM_TICKS])
            counters["cpu_cores", pid] = ticks / self._ticks_per_second
            counters["minor_faults_per_s", pid] = int(fields[_MINOR_FAULTS])
            counters["major_faults_per_s", pid] = int(fields[_MAJOR_FAULTS])
            counters.update(_io_counters(pid))
            levels.update(processes=1, threads=int(fields[_THREADS]))
            resident_bytes[pid] = int(fields[_RESIDENT_PAGES]) * self._page_bytes
            if swap := read_text(f"/proc/{pid}/status").partition("VmSwap:")[2].split(maxsplit=1):
                levels.update(swap_bytes=int(swap[0]) * 1024)
            with contextlib.suppress(OSError):
                counters.update(_run_queue_counters(pid))
                levels.update(open_files=len(os.listdir(f"/proc/{pid}/fd")))
        if resident_bytes:
            levels["rss_bytes"] = self._total_memory(resident_bytes)
        return counters, dict(levels)

    def _total_memory(self, resident_bytes: dict[int, int]) -> int:
        """Sum the processes' memory with each page counted once, since forked workers share most of theirs."""
        if len(resident_bytes) > 1 and time.monotonic() >= self._sharing_due:
            started = time.monotonic()  # the kernel walks all page tables for this, so it is asked rarely
            self._shared_bytes = {pid: _counted_elsewhere(pid) for pid in resident_bytes}
            self._sharing_due = started + (time.monotonic() - started) / _PSS_TIME_SHARE
        # A process that is new since then is taken to have no pages of its own yet.
        own_bytes = sum(max(0, size - self._shared_bytes.get(pid, size)) for pid, size in resident_bytes.items())
        return max(own_bytes, *resident_bytes.values())


def _io_counters(pid: int) -> Counters:
    counters: Counters = {}
    for line in read_text(f"/proc/{pid}/io").splitlines():
        name, _, value = line.partition(":")
        if name in _IO_COLUMNS:
            counters[_IO_COLUMNS[name], pid] = int(value)
    return counters


def _run_queue_counters(pid: int) -> Counters:
    """The seconds that each thread has waited for a core."""
    counters: Counters = {}
    for thread in os.listdir(f"/proc/{pid}/task"):
        if schedstat := read_text(f"/proc/{pid}/task/{thread}/schedstat").split():
            counters["run_queue_cores", int(thread)] = int(schedstat[1]) / 1e9
    return counters


def _counted_elsewhere(pid: int) -> int:
    lines = (line.split() for line in read_text(f"/proc/{pid}/smaps_rollup").splitlines())
    sizes = {words[0]: int(words[1]) * 1024 for words in lines if words[0] in ("Rss:", "Pss:")}
    return sizes.get("Rss:", 0) - sizes.get("Pss:", 0)


def _stat(pid: int) -> list[str]:
    return read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()


class PortableTree:
    """A process tree, read through psutil, for systems without /proc."""

    def __init__(self, pid: int) -> None:
        self._pid = pid

    def read(self) -> Reading:
        counters: Counters = {}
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
