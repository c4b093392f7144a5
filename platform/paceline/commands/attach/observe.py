"""Take a snapshot of a running training from outside: a few seconds of its stacks, and what the system says of it."""

import contextlib
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import psutil

from paceline.cluster.runner.hardware import HardwareSampler, describe_machine
from paceline.commands.attach import processes, spy
from paceline.commands.attach.processes import query
from paceline.core.cgroups import read_text
from paceline.storage.recording.snapshot import Frames, SampledProcess, SampledThread, Snapshot

# Each sampled process costs a py-spy of its own, so many processes are sampled more slowly.
_HERTZ = 25
_HERTZ_FOR_MANY_PROCESSES = 15
_MANY_PROCESSES = 4
_ENOUGH_SAMPLES = 3000  # a long snapshot takes about this many, at a lower rate
_MAX_RANKS = 16
_WORKERS_OF_A_SINGLE_PARENT = 2  # of several parents, one worker each is sampled
_MIN_HARDWARE_INTERVAL_SECONDS = 4.0
_MAX_HARDWARE_SAMPLES = 30
_STATE_INTERVAL_SECONDS = 0.4
_MIN_SECONDS_FOR_A_NEW_SPY = 1
_BUSY_THREAD_SHARE = 0.3  # of its time on a core, or waiting for one
_GPU_DEVICE_FILES = (b"/dev/nvidia-uvm", b"/dev/kfd")

_Readings = Mapping[str, float | None]


def take_snapshot(top: psutil.Process, seconds: float, attach_command: str) -> Snapshot:
    """Watch the training whose first process is `top`. `attach_command` is quoted in advice on permissions."""
    members = processes.family(top)
    root = processes.root_of(top.pid)
    with tempfile.TemporaryDirectory(prefix="paceline-") as scratch, contextlib.ExitStack() as cleanup:
        stack_sampler = _StackSampler(Path(scratch), _sampling_hertz(len(members), seconds), cleanup)
        hardware_sampler = HardwareSampler(Path(scratch, "hardware.csv"), top.pid)
        began = time.monotonic()
        system = _SystemReadings(hardware_sampler)
        own_gpus = hardware_sampler.gpus.used_by([member.pid for member in members])
        times_before = {member.pid: _thread_times(member.pid) for member in members}
        interval = max(_MIN_HARDWARE_INTERVAL_SECONDS, seconds / _MAX_HARDWARE_SAMPLES)
        while (seconds_left := began + seconds - time.monotonic()) > 0:
            alive = processes.family(top)
            if not alive:
                break
            members = alive
            chosen = _choose_processes(members)
            stack_sampler.include(chosen, seconds_left)
            system.read_for(min(seconds_left, interval), chosen)
        elapsed = time.monotonic() - began
        usage = {pid: _thread_usage(pid, before, elapsed) for pid, before in times_before.items()}
        stacks = stack_sampler.finish()
    ended = not processes.family(top)
    sampled = stack_sampler.processes
    return Snapshot(
        pid=top.pid,
        seconds=elapsed,
        processes=[_with_threads(seen, stacks.get(pid, {}), usage.get(pid, {})) for pid, seen in sampled.items()],
        left_out=sum(member.pid not in sampled for member in members),
        root=root,
        started=query(top.create_time, 0.0),
        machine=describe_machine(hardware_sampler.gpus),
        hardware=system.summary(),
        own_gpus=own_gpus,
        blind=None if ended else stack_sampler.why_no_stacks(stacks, attach_command),
        ended=ended,
    )


def _sampling_hertz(process_count: int, seconds: float) -> int:
    hertz = _HERTZ if process_count < _MANY_PROCESSES else _HERTZ_FOR_MANY_PROCESSES
    return max(1, min(hertz, round(_ENOUGH_SAMPLES / seconds)))


def _choose_processes(members: Sequence[psutil.Process]) -> list[psutil.Process]:
    """Choose the ranks and their launcher, and a few loader workers: those are alike, so a few stand for all."""
    chosen = [member for member in members if not processes.is_worker(member)][: _MAX_RANKS + 1]
    workers_by_parent: Counter[int] = Counter()
    for worker in filter(processes.is_worker, members):
        parent = query(worker.ppid, 0)
        workers_by_parent[parent] += 1
        limit = _WORKERS_OF_A_SINGLE_PARENT if len(workers_by_parent) == 1 else 1
        if workers_by_parent[parent] <= limit:
            chosen.append(worker)
    return chosen


class _StackSampler:
    """Runs a py-spy for each chosen process."""

    def __init__(self, scratch: Path, hertz: int, cleanup: contextlib.ExitStack) -> None:
        self.processes: dict[int, SampledProcess] = {}
        self._executable = spy.find_executable()
        self._scratch = scratch
        self._hertz = hertz
        self._cleanup = cleanup
        self._spies: list[spy.Spy] = []

    def include(self, chosen: Sequence[psutil.Process], seconds_left: float) -> None:
        """Start on the processes that are new, such as the workers that each epoch starts."""
        if self.processes and seconds_left <= _MIN_SECONDS_FOR_A_NEW_SPY:
            return
        for process in chosen:
            if process.pid in self.processes:
                continue
            self.processes[process.pid] = _describe(process)
            if self._executable is not None:
                output = self._scratch / f"{process.pid}.json"
                started = spy.Spy(self._executable, process.pid, output, seconds_left, self._hertz)
                self._spies.append(started)
                self._cleanup.callback(started.kill)

    def finish(self) -> dict[int, dict[str, list[Frames]]]:
        """Stop sampling, and return the stacks by process and thread."""
        for sampler in self._spies:
            sampler.ask_to_stop()
        return {sampler.pid: sampler.read_samples() for sampler in self._spies}

    def why_no_stacks(self, stacks: Mapping[int, object], attach_command: str) -> str | None:
        if self._executable is None:
            return "py-spy is not installed. Install it with `pip install py-spy`."
        if any(stacks.values()):
            return None
        for sampler in self._spies:
            if sampler.error:
                return spy.explain_read_error(sampler.error, sampler.pid, attach_command)
        return None


class _SystemReadings:
    """Collects the hardware's metrics, and how often the training waits for the disk."""

    def __init__(self, sampler: HardwareSampler) -> None:
        self._sampler = sampler
        self._readings: list[_Readings] = []
        self._waited_for_disk: list[bool] = []
        sampler.sample()  # the counters' starting values

    def read_for(self, seconds: float, chosen: Sequence[psutil.Process]) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            time.sleep(_STATE_INTERVAL_SECONDS)
            states = (query(process.status, "") for process in chosen)
            self._waited_for_disk.append(psutil.STATUS_DISK_SLEEP in states)
            self._readings.append(self._sampler.gpus.read())  # each covers only a fraction of a second
        self._readings.append(self._sampler.sample())

    def summary(self) -> dict[str, float | None]:
        measured: dict[str, list[float]] = defaultdict(list)
        summary: dict[str, float | None] = {}
        for reading in self._readings:
            for name, value in reading.items():
                summary[name] = None
                if value is not None:
                    measured[name].append(value)
        for name, values in measured.items():
            is_bit_mask = "reasons" in name  # which has no mean
            summary[name] = max(values) if is_bit_mask else statistics.fmean(values)
        summary["disk_wait_share"] = statistics.fmean(self._waited_for_disk) if self._waited_for_disk else None
        return summary


class _ThreadTimes(NamedTuple):
    runnable_seconds: float = 0.0  # on a core, or waiting for one
    running_seconds: float = 0.0


def _thread_times(pid: int) -> dict[str, _ThreadTimes]:
    times = {}
    for path in Path(f"/proc/{pid}/task").glob("*/schedstat"):
        fields = read_text(path).split()
        if not fields:  # the thread has just ended
            times[path.parent.name] = _ThreadTimes()
            continue
        running, queued = int(fields[0]) / 1e9, int(fields[1]) / 1e9
        times[path.parent.name] = _ThreadTimes(running + queued, running)
    return times


def _thread_usage(pid: int, before: Mapping[str, _ThreadTimes], seconds: float) -> dict[str, SampledThread]:
    usage = {}
    for thread_id, now in _thread_times(pid).items():
        earlier = before.get(thread_id, _ThreadTimes())
        runnable_share = (now.runnable_seconds - earlier.runnable_seconds) / seconds
        running_share = (now.running_seconds - earlier.running_seconds) / seconds
        usage[thread_id] = SampledThread((), runnable_share, running_share)
    return usage


def _with_threads(
    process: SampledProcess, stacks: Mapping[str, list[Frames]], usage: Mapping[str, SampledThread]
) -> SampledProcess:
    threads = [
        replace(usage.get(thread_id, SampledThread(())), samples=samples) for thread_id, samples in stacks.items()
    ]
    busy_threads = sum((thread.busy or 0) > _BUSY_THREAD_SHARE for thread in usage.values())
    return replace(process, threads=threads, busy_threads=busy_threads)


def _describe(process: psutil.Process) -> SampledProcess:
    return SampledProcess(
        pid=process.pid,
        parent=query(process.ppid, 0),
        rank=processes.rank_of(process),
        is_worker=processes.is_worker(process),
        on_gpu=bool(processes.has_mapped(process, *_GPU_DEVICE_FILES)),
        stopped=query(process.status, "") in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP),
    )
