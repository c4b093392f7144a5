"""Watch a trial run from outside, and say when it has to be ended."""

import contextlib
import math
import os
import statistics
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import psutil

from paceline.cluster.runner.request import Request
from paceline.probe.events import clock
from paceline.probe.spec import STACK_SIGNAL
from paceline.sandbox.network import blocked
from paceline.storage.recording.info import Status

# With less than this share of memory free the machine thrashes, or the kernel kills something, perhaps Ray.
_MIN_FREE_MEMORY_SHARE = 0.03
_BLAMED_MEMORY_SHARE = 0.25  # a run that uses less is not the cause of such a shortage
# A run that has made no step for this long, idles, and still tries a blocked address will go on doing so.
_RETRYING_SECONDS = 20.0
_IDLE_CORES = 0.1
_PROGRESS_CHECK_SECONDS = 0.5  # after progress, the run's files are not looked at for this long
_STACK_DUMP_SECONDS = 0.3  # for the run to write its stack before it is killed
_MIN_LOAD_SAMPLES = 2  # a single one is too noisy
_MAX_LOAD_SAMPLES = 10_000  # bounds the memory that a long run takes


class StopReason(NamedTuple):
    """Why a run must end now, and the status that it gets."""

    status: Status
    text: str


class Watchdog:
    """Checks a run's memory, time and progress at each hardware sample."""

    def __init__(self, request: Request, folder: Path, pid: int) -> None:
        self._request = request
        self._folder = folder
        self._pid = pid
        self._started_at = self._progressed_at = self._busy_at = clock()
        self._recorded_bytes = 0
        self._other_loads: list[float] = []
        with contextlib.suppress(OSError):  # if memory runs out, the kernel is to kill the run first
            Path(f"/proc/{pid}/oom_score_adj").write_text("1000")

    @property
    def other_cores(self) -> float | None:
        """The median number of cores that other programs used. None if busy neighbours were injected."""
        if self._request.program.conditions.neighbours or len(self._other_loads) < _MIN_LOAD_SAMPLES:
            return None
        return statistics.median_low(self._other_loads)

    def check(self, sample: Mapping[str, float | None]) -> StopReason | None:
        now = clock()
        own_cores = sample.get("cpu_cores") or 0
        machine_cores = sample.get("machine_cores")
        if machine_cores is not None and len(self._other_loads) < _MAX_LOAD_SAMPLES:
            self._other_loads.append(machine_cores - own_cores - (sample.get("paceline_cores") or 0))
        if own_cores > _IDLE_CORES:
            self._busy_at = now
        return self._check_memory(sample) or self._check_timeout(now) or self._check_progress(now)

    def _check_memory(self, sample: Mapping[str, float | None]) -> StopReason | None:
        used = sample.get("rss_bytes") or 0
        cap = self._request.resources.memory_bytes
        if cap and used > cap:
            return StopReason(Status.FAILED, f"used {used / 2**20:,.0f} MB, over the cap of {cap / 2**20:,.0f} MB")
        free, total = sample.get("available_bytes"), sample.get("total_bytes") or 0
        if free is not None and free < _MIN_FREE_MEMORY_SHARE * total and used > _BLAMED_MEMORY_SHARE * total:
            return StopReason(Status.FAILED, f"ran out of memory: it used {used / 2**30:.1f} GB, and there was no more")
        return None

    def _check_timeout(self, now: float) -> StopReason | None:
        timeout = self._request.timeout
        if not timeout or now - self._started_at <= timeout:
            return None
        self._request_stack()
        return StopReason(Status.OUT_OF_TIME, f"was still running when its {timeout:.0f} s were up")

    def _check_progress(self, now: float) -> StopReason | None:
        hang_after = self._request.hang_after
        limit = min(hang_after or math.inf, self._request.stall_limit or math.inf)
        stalled_seconds = now - self._progressed_at
        if stalled_seconds <= min(_PROGRESS_CHECK_SECONDS, limit / 4):
            return None
        recorded_bytes = sum(path.stat().st_size for path in self._folder.glob("process-*/rows.bin"))
        if recorded_bytes != self._recorded_bytes:
            self._recorded_bytes, self._progressed_at = recorded_bytes, now
            return None
        if self._only_retries(now):
            return StopReason(Status.FAILED, f"did nothing but retry a blocked call for {_RETRYING_SECONDS:.0f} s")
        if stalled_seconds <= limit:
            return None
        self._request_stack()
        if limit == hang_after:
            return StopReason(Status.FAILED, f"hung: it made no step for {hang_after:g} s (see --hang-after)")
        return StopReason(Status.OUT_OF_TIME, f"made no step for {limit:.0f} s, which is all that the budget allows")

    def _only_retries(self, now: float) -> bool:
        deadline = max(self._progressed_at, self._busy_at) + _RETRYING_SECONDS
        if now < deadline:
            return False
        attempts = blocked.read(self._folder)
        in_background = {attempt.destination for attempt in attempts if attempt.in_background}
        return any(attempt.time > deadline and attempt.destination not in in_background for attempt in attempts)

    def _request_stack(self) -> None:
        if STACK_SIGNAL is not None:
            with contextlib.suppress(OSError, psutil.Error):
                os.kill(self._training_pid(), STACK_SIGNAL)
                time.sleep(_STACK_DUMP_SECONDS)

    def _training_pid(self) -> int:
        """Prefer a process that trains, since a launcher's own stack says nothing."""
        training = {int(path.name.split("-")[1]) for path in self._folder.glob("process-*")}
        if self._pid not in training:
            for child in psutil.Process(self._pid).children(recursive=True):
                if child.pid in training:
                    return child.pid
        return self._pid
