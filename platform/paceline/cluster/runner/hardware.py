"""Sample the machine and a process tree from outside, into hardware.csv."""

import contextlib
import os
import platform
import socket
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from paceline.cluster.runner.gpus import Gpus
from paceline.cluster.runner.processes import LinuxTree, PortableTree
from paceline.core.cgroups import CpuGroup, MemoryGroup, read_text
from paceline.probe.events import clock
from paceline.storage.recording.info import Machine

COLUMNS = (
    *("time", "cpu_cores", "run_queue_cores", "steal_cores", "machine_cores", "paceline_cores"),
    *("allowed_cpus", "quota_cores", "throttled_cores", "processes", "threads", "open_files"),
    *("rss_bytes", "swap_bytes", "available_bytes", "minor_faults_per_s", "major_faults_per_s"),
    *("read_bytes_per_s", "write_bytes_per_s", "disk_read_bytes_per_s", "disk_write_bytes_per_s"),
    *("cpu_mhz", "cpu_temperature_c"),
)
PERIOD_SECONDS = 0.25
_DUTY = 0.01
_CPU_SENSORS = ("coretemp", "k10temp", "zenpower", "cpu_thermal")


class HardwareSampler:
    def __init__(self, path: Path, pid: int, helpers: Sequence[int] = (), root: Path = Path("/")) -> None:
        """`helpers` are Paceline's own processes, whose work must not be taken for the script's fault."""
        self._path, self._pid, self._root = path, pid, root
        self._memory = MemoryGroup(pid, root)
        self._linux = sys.platform == "linux"
        self._tree = LinuxTree(pid) if self._linux else PortableTree(pid)
        self._group = CpuGroup(pid, root) if self._linux else None
        self._helpers = []
        for helper in helpers:
            with contextlib.suppress(psutil.Error):
                self._helpers.append(psutil.Process(helper))
        self._clocks = sorted(root.glob("sys/devices/system/cpu/cpufreq/policy*/scaling_cur_freq"))[:16]
        self._sensors = [
            name.with_name("temp1_input")
            for name in root.glob("sys/class/hwmon/hwmon*/name")
            if read_text(name).strip() in _CPU_SENSORS
        ]
        self.gpus = Gpus()
        self._columns = [*COLUMNS, *self.gpus.read()]
        self._before: dict[tuple[str, int], float] = {}
        self._last: float | None = None
        self.pause = PERIOD_SECONDS
        with contextlib.suppress(OSError):
            path.touch()
        self._write(self._columns)

    def sample(self) -> dict[str, float | None]:
        started, now = time.thread_time(), clock()
        counters, levels = self._tree.read()
        row: dict[str, float | None] = {**levels, **self._machine(counters), **self.gpus.read()}
        if self._last is not None and now > self._last and "processes" in levels:
            for key, value in counters.items():
                # A process or thread that is new since the last sample started from zero.
                rate = max(0.0, value - self._before.get(key, 0.0)) / (now - self._last)
                row[key[0]] = (row.get(key[0]) or 0.0) + rate
            self._write([f"{now:.4f}", *(_show(row.get(column)) for column in self._columns[1:])])
        self._before, self._last = counters, now
        self.pause = min(max(PERIOD_SECONDS, (time.thread_time() - started) / _DUTY), 2.0)
        return row

    def _machine(self, counters: dict[tuple[str, int], float]) -> dict[str, float | None]:
        allowed = self._count_cores(counters) if self._linux else None
        if not self._linux:
            counters["machine_cores", 0] = sum(psutil.cpu_times()[:2])
        memory = psutil.virtual_memory()
        total_bytes, available_bytes = self._memory.read(memory.total, memory.available)
        counters["paceline_cores", 0] = time.process_time()
        for helper in self._helpers:
            with contextlib.suppress(psutil.Error):
                counters["paceline_cores", helper.pid] = sum(helper.cpu_times()[:2])
        quota, throttled = self._group.read() if self._group else (None, None)
        if throttled is not None:
            # Keyed by quota: when another group becomes the tightest, its count is not a jump.
            key = "throttled_cores", hash(quota)
            counters[key] = throttled
            self._before.setdefault(key, throttled)
        return {
            "quota_cores": quota,
            "allowed_cpus": allowed,
            "total_bytes": total_bytes,
            "available_bytes": available_bytes,
            "cpu_mhz": _highest(self._clocks),
            "cpu_temperature_c": _highest(self._sensors),
        }

    def _count_cores(self, counters: dict[tuple[str, int], float]) -> int | None:
        """Only those that the run may use: what is stolen from the others, or runs there, does not slow it."""
        try:
            allowed, lines = os.sched_getaffinity(self._pid), (self._root / "proc/stat").read_text().splitlines()
        except OSError:
            return None
        for name, *ticks in (line.split() for line in lines if line.startswith("cpu")):
            if name[3:] and (core := int(name[3:])) in allowed:
                for column, count in (("machine_cores", sum(map(int, ticks[:3]))), ("steal_cores", int(ticks[7]))):
                    counters[column, core] = count / os.sysconf("SC_CLK_TCK")
                    self._before.setdefault((column, core), counters[column, core])
        return len(allowed)

    def _write(self, cells: Sequence[str]) -> None:
        # A full disk must not end the run. A removed file stays so, or it would trip a script that clears its folder.
        with contextlib.suppress(OSError), self._path.open("r+") as file:
            file.seek(0, os.SEEK_END)
            file.write(",".join(cells) + "\n")


def _highest(paths: list[Path]) -> float | None:
    """The kernel gives both clocks and temperatures in thousandths of our units."""
    return max((int(text) / 1000 for path in paths if (text := read_text(path).strip()).isdigit()), default=None)


def _show(value: float | None) -> str:
    if value is None:
        return ""
    return str(round(value)) if value >= 1000 else f"{value:.4g}"


def _native_types(description: str) -> tuple[str, ...] | None:
    """The low-precision types that this CPU has instructions for; None where it does not tell."""
    flags = set(description.split())
    marks = {"bfloat16": {"avx512_bf16", "amx_bf16", "bf16"}, "float16": {"avx512_fp16", "amx_fp16", "asimdhp"}}
    return tuple(name for name, known in marks.items() if flags & known) if flags else None


def describe_machine(gpus: Gpus) -> Machine:
    description = read_text("/proc/cpuinfo")
    model = description.partition("model name")[2].partition("\n")[0].lstrip("\t :")
    return Machine(
        host=socket.gethostname(),
        system=f"{platform.system()} {platform.release()}",
        cpu=model or platform.machine() or None,
        cpu_types=_native_types(description),
        cpus=os.cpu_count(),
        physical_cpus=psutil.cpu_count(logical=False),
        memory_bytes=MemoryGroup(os.getpid()).read(psutil.virtual_memory().total, 0)[0],
        gpus=gpus.describe(),
    )
