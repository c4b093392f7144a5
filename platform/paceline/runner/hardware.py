"""Sample the machine and a process tree from outside, into hardware.csv."""

from __future__ import annotations

import contextlib
import os
import platform
import socket
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil

from paceline.probe.stream import clock
from paceline.runner.cgroups import CpuGroup, read_text
from paceline.runner.gpus import Gpus
from paceline.runner.processes import LinuxTree, PortableTree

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
        self._path = path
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
        times = psutil.cpu_times()
        counters["machine_cores", 0] = times.user + times.system + getattr(times, "nice", 0.0)
        if hasattr(times, "steal"):
            counters["steal_cores", 0] = times.steal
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
            "available_bytes": psutil.virtual_memory().available,
            "cpu_mhz": _highest(self._clocks),
            "cpu_temperature_c": _highest(self._sensors),
        }

    def _write(self, cells: Sequence[str]) -> None:
        # A full disk must not end the run that is being watched.
        with contextlib.suppress(OSError), self._path.open("a") as file:
            file.write(",".join(cells) + "\n")


def _highest(paths: list[Path]) -> float | None:
    """The kernel gives both clocks and temperatures in thousandths of our units."""
    return max((int(text) / 1000 for path in paths if (text := read_text(path).strip()).isdigit()), default=None)


def _show(value: float | None) -> str:
    if value is None:
        return ""
    return str(round(value)) if value >= 1000 else f"{value:.4g}"


def _native_types(description: str) -> list[str] | None:
    """The low-precision types that this CPU has instructions for; None where it does not tell."""
    flags = set(description.split())
    marks = {"bfloat16": {"avx512_bf16", "amx_bf16", "bf16"}, "float16": {"avx512_fp16", "amx_fp16", "asimdhp"}}
    return [name for name, known in marks.items() if flags & known] if flags else None


def describe_machine(gpus: Gpus) -> dict[str, Any]:
    description = read_text("/proc/cpuinfo")
    model = description.partition("model name")[2].partition("\n")[0].lstrip("\t :")
    return {
        "host": socket.gethostname(),
        "system": f"{platform.system()} {platform.release()}",
        "cpu": model or platform.machine() or None,
        "cpu_types": _native_types(description),
        "cpus": os.cpu_count(),
        "physical_cpus": psutil.cpu_count(logical=False),
        "memory_bytes": psutil.virtual_memory().total,
        "gpus": gpus.describe(),
    }
