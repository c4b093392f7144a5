"""Hardware that may be absent is faked at its boundary: the kernel's files."""

import os
import subprocess
import sys

import pandas as pd

from paceline.cluster.runner.hardware import HardwareSampler
from paceline.cluster.runner.processes import LinuxTree
from paceline.core.cgroups import CpuGroup, MemoryGroup


def write_files(root, texts):
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_cgroup_v2_takes_the_tightest_quota_on_the_way_up(tmp_path):
    write_files(
        tmp_path,
        {
            "proc/7/cgroup": "0::/pod/job\n",
            "proc/self/mountinfo": "1 0 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n",
            "sys/fs/cgroup/pod/job/cpu.max": "max 100000\n",
            "sys/fs/cgroup/pod/job/cpu.stat": "throttled_usec 0\n",
            "sys/fs/cgroup/pod/cpu.max": "150000 100000\n",
            "sys/fs/cgroup/pod/cpu.stat": "usage_usec 9\nthrottled_usec 2500000\n",
        },
    )
    assert CpuGroup(7, tmp_path).read() == (1.5, 2.5)


def test_cgroup_v1_inside_a_container(tmp_path):
    write_files(
        tmp_path,
        {
            "proc/7/cgroup": "3:cpu,cpuacct:/docker/abc\n0::/\n",
            "proc/self/mountinfo": "1 0 0:1 /docker/abc /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu,cpuacct\n",
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "50000\n",
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
            "sys/fs/cgroup/cpu/cpu.stat": "throttled_time 3000000000\n",
        },
    )
    assert CpuGroup(7, tmp_path).read() == (0.5, 3.0)


def sampled(tmp_path):
    sampler = HardwareSampler(tmp_path / "hardware.csv", os.getpid(), root=tmp_path)
    sampler.sample()
    sampler.sample()
    return pd.read_csv(tmp_path / "hardware.csv").iloc[0]


def test_clocks_and_temperature_are_read_where_offered(tmp_path):
    write_files(
        tmp_path,
        {
            "sys/devices/system/cpu/cpufreq/policy0/scaling_cur_freq": "2400000\n",
            "sys/class/hwmon/hwmon0/name": "k10temp\n",
            "sys/class/hwmon/hwmon0/temp1_input": "61500\n",
        },
    )
    assert sampled(tmp_path)[["cpu_mhz", "cpu_temperature_c"]].tolist() == [2400, 61.5]


def test_other_systems_leave_what_they_lack_empty(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    row = sampled(tmp_path)
    assert row["rss_bytes"] > 0
    assert row[["run_queue_cores", "quota_cores", "throttled_cores", "major_faults_per_s", "cpu_mhz"]].isna().all()


def test_a_memory_limit_bounds_what_is_free_and_cached_files_give_way(tmp_path):
    group = {"memory.max": "1000\n", "memory.current": "900\n", "memory.stat": "anon 600\ninactive_file 300\n"}
    write_files(
        tmp_path, {"proc/7/cgroup": "0::/job\n", "proc/self/mountinfo": "1 0 0:1 / /cg rw - cgroup2 cgroup2 rw\n"}
    )
    write_files(tmp_path / "cg/job", group)
    assert MemoryGroup(7, tmp_path).read(64_000, 50_000) == (1000, 400)


def test_steal_is_counted_on_the_runs_own_cores_alone(tmp_path):
    sampler = HardwareSampler(tmp_path / "hardware.csv", os.getpid(), root=tmp_path)
    ours, other, steal = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0)) + 1, []
    for ticks in ((0, 0), (0, 50), (50, 50)):
        lines = [f"cpu{core} 0 0 0 0 0 0 0 {count}\n" for core, count in zip((ours, other), ticks, strict=True)]
        write_files(tmp_path, {"proc/stat": "".join(lines)})
        steal.append(sampler.sample().get("steal_cores"))
    assert steal[1] == 0
    assert steal[2] > 0


def test_pages_that_workers_share_are_counted_once():
    code = "import os, sys; data = b'x' * 10**8; any(os.fork() == 0 for _ in range(4)); print(); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-uc", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as family:
        family.stdout.read(5)
        levels = LinuxTree(family.pid).read()[1]
    assert levels["processes"] == 5
    assert 1e8 < levels["rss_bytes"] < 1.5e8
