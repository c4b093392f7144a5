"""Look at a running training from outside for a few seconds: its stacks, and what the system says of it."""

import contextlib
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import psutil

from paceline.cluster.runner.hardware import HardwareSampler, describe_machine
from paceline.commands.attach import processes as running
from paceline.commands.attach import spy
from paceline.commands.attach.processes import asked
from paceline.core.cgroups import read_text
from paceline.storage.recording.snapshot import Frames, Seen, Snapshot, Thread

_HERTZ, _SHARED_HERTZ, _ENOUGH_SAMPLES = 25, 15, 3000
_MOST_RANKS, _WORKERS_OF_EACH = 16, 2
_POLL_SECONDS, _STATE_SECONDS = 4.0, 0.4
_BUSY_SHARE = 0.3


def _chosen(members: list[psutil.Process]) -> list[psutil.Process]:
    """Workers are alike, so a few stand for all."""
    workers: Counter[int] = Counter()
    chosen = [one for one in members if not running.is_worker(one)][: _MOST_RANKS + 1]
    for one in filter(running.is_worker, members):
        workers[parent := asked(one.ppid, 0)] += 1
        chosen += [one] * (workers[parent] <= (_WORKERS_OF_EACH if len(workers) == 1 else 1))
    return chosen


def _thread_seconds(pid: int) -> dict[str, tuple[float, float]]:
    """For each thread, its time on a core or waiting for one, and on a core."""
    found = {}
    for path in Path(f"/proc/{pid}/task").glob("*/schedstat"):
        ran, queued = (int(one) / 1e9 for one in read_text(path).split()[:2] or "00")
        found[path.parent.name] = ran + queued, ran
    return found


def _use(before: dict[str, tuple[float, float]], pid: int, seconds: float) -> dict[str, Thread]:
    found = {}
    for number, (busy, ran) in _thread_seconds(pid).items():
        was_busy, had_run = before.get(number, (0, 0))
        found[number] = Thread((), (busy - was_busy) / seconds, (ran - had_run) / seconds)
    return found


def _means(samples: list[dict[str, float | None]]) -> dict[str, float | None]:
    values: dict[str, list[float]] = defaultdict(list)
    for name, value in (pair for sample in samples for pair in sample.items()):
        values[name] += [] if value is None else [value]
    # A bit mask has no mean.
    return {
        name: (max if "reasons" in name else statistics.fmean)(one) if one else None for name, one in values.items()
    }


def look(top: psutil.Process, seconds: float, again: str) -> Snapshot:
    """`again` is the command that asked for it."""
    executable, members, root = spy.program(), running.family(top), running.root_of(top.pid)
    hertz = max(1, min(_HERTZ if len(members) < 4 else _SHARED_HERTZ, round(_ENOUGH_SAMPLES / seconds)))
    spies: dict[int, spy.Spy] = {}
    facts: dict[int, Seen] = {}
    with tempfile.TemporaryDirectory(prefix="paceline-") as scratch, contextlib.ExitStack() as stack:
        sampler = HardwareSampler(Path(scratch, "hardware.csv"), top.pid)
        began, samples, blocked, gpu_readings = time.monotonic(), [sampler.sample()], [], []
        own_gpus = sampler.gpus.used_by([member.pid for member in members])
        before = {one.pid: _thread_seconds(one.pid) for one in members}
        while (left := began + seconds - time.monotonic()) > 0 and (alive := running.family(top)):
            members, chosen = alive, _chosen(alive)
            # Workers that each epoch starts anew take the places of those that have ended.
            for one in [one for one in chosen if one.pid not in facts and (not facts or left > 1)]:
                facts[one.pid] = _facts_of(one)
                if executable is not None:
                    spies[one.pid] = spy.Spy(executable, one.pid, Path(scratch, f"{one.pid}.json"), left, hertz)
                    stack.callback(spies[one.pid].kill)
            until = time.monotonic() + min(left, max(_POLL_SECONDS, seconds / 30))
            while time.monotonic() < until:
                time.sleep(_STATE_SECONDS)
                blocked.append(any(asked(one.status, "") == psutil.STATUS_DISK_SLEEP for one in chosen))
                gpu_readings.append(sampler.gpus.read())  # each covers only a fraction of a second
            samples.append(sampler.sample())
        took = time.monotonic() - began
        use = {pid: _use(threads, pid, took) for pid, threads in before.items()}
        for watching in spies.values():
            watching.ask_to_end()
        stacks = {pid: watching.threads() for pid, watching in spies.items()}
    blind = None
    if executable is None:
        blind = "py-spy is not installed. Install it with `pip install py-spy`."
    elif not any(stacks.values()) and (errors := [one for one in spies.values() if one.error]):
        blind = spy.why_blind(errors[0].error, errors[0].pid, again)
    ended = not running.family(top)
    return Snapshot(
        pid=top.pid,
        seconds=took,
        processes=[_with_threads(one, stacks.get(pid, {}), use.get(pid, {})) for pid, one in facts.items()],
        left_out=sum(one.pid not in facts for one in members),
        root=root,
        started=asked(top.create_time, 0.0),
        machine=describe_machine(sampler.gpus),
        hardware=_means(samples[1:] + gpu_readings)
        | {"disk_wait_share": statistics.fmean(blocked) if blocked else None},
        own_gpus=own_gpus,
        blind=None if ended else blind,
        ended=ended,
    )


def _with_threads(process: Seen, stacks: dict[str, list[Frames]], use: dict[str, Thread]) -> Seen:
    threads = [replace(use.get(number, Thread(())), samples=samples) for number, samples in stacks.items()]
    return replace(process, threads=threads, busy_threads=sum((one.busy or 0) > _BUSY_SHARE for one in use.values()))


def _facts_of(process: psutil.Process) -> Seen:
    return Seen(
        pid=process.pid,
        parent=asked(process.ppid, 0),
        rank=running.rank_of(process),
        is_worker=running.is_worker(process),
        on_gpu=bool(running.maps(process, b"/dev/nvidia-uvm", b"/dev/kfd")),
        stopped=asked(process.status, "") in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP),
    )
