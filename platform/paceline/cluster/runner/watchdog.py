"""Watch a trial run from outside, and say when it has to be ended."""

import contextlib
import math
import os
import time
from collections.abc import Mapping
from pathlib import Path

import psutil

from paceline.cluster.runner.request import Request
from paceline.probe.events import clock
from paceline.probe.spec import STACK_SIGNAL
from paceline.sandbox.network import blocked
from paceline.storage.recording.info import Status

# With less than this share free the machine thrashes, or the kernel kills something, perhaps Ray.
_RESERVE = 0.03
# A run that has made no step for so long, idles, and still tries a blocked address will go on doing so.
_RETRYING_SECONDS, _IDLE_CORES = 20.0, 0.1


class Watchdog:
    def __init__(self, request: Request, folder: Path, pid: int) -> None:
        self._request, self._folder, self._pid = request, folder, pid
        self._started = self._advanced = clock()
        self._recorded, self._worked = 0, self._started
        self._others: list[float] = []
        with contextlib.suppress(OSError):
            Path(f"/proc/{pid}/oom_score_adj").write_text("1000")

    @property
    def other_cores(self) -> float | None:
        """What other programs used meanwhile."""
        imposed = self._request.program.conditions.neighbours
        return None if imposed or len(self._others) < 2 else sorted(self._others)[(len(self._others) - 1) // 2]

    def objection(self, sample: Mapping[str, float | None]) -> tuple[Status, str] | None:
        """A status and a reason, if the run must end now."""
        request, now = self._request, clock()
        if (everyone := sample.get("machine_cores")) is not None and len(self._others) < 10_000:
            self._others.append(everyone - (sample.get("cpu_cores") or 0) - (sample.get("paceline_cores") or 0))
        used, free = sample.get("rss_bytes") or 0, sample.get("available_bytes")
        total = sample.get("total_bytes") or 0
        if (cap := request.resources.memory_bytes) and used > cap:
            return Status.FAILED, f"used {used / 2**20:,.0f} MB, over the cap of {cap / 2**20:,.0f} MB"
        if free is not None and free < _RESERVE * total and used > total / 4:
            return Status.FAILED, f"ran out of memory: it used {used / 2**30:.1f} GB, and there was no more"
        if request.timeout and now - self._started > request.timeout:
            self._ask_for_stack()
            return Status.OUT_OF_TIME, f"was still running when its {request.timeout:.0f} s were up"
        if (sample.get("cpu_cores") or 0) > _IDLE_CORES:
            self._worked = now
        patience = min(request.hang_after or math.inf, request.stall_limit or math.inf)
        if now - self._advanced > min(0.5, patience / 4):
            recorded = sum(path.stat().st_size for path in self._folder.glob("process-*/rows.bin"))
            if recorded != self._recorded:
                self._recorded, self._advanced = recorded, now
            elif self._only_retries(now):
                return Status.FAILED, f"did nothing but retry a blocked call for {_RETRYING_SECONDS:.0f} s"
            elif now - self._advanced > patience:
                self._ask_for_stack()
                if patience != request.hang_after:
                    return Status.OUT_OF_TIME, f"made no step for {patience:.0f} s, which is all that the budget allows"
                return Status.FAILED, f"hung: it made no step for {request.hang_after:g} s (see --hang-after)"
        return None

    def _only_retries(self, now: float) -> bool:
        idle_since = max(self._advanced, self._worked)
        if now - idle_since < _RETRYING_SECONDS:
            return False
        attempts = blocked.read(self._folder)
        in_background = {attempt.destination for attempt in attempts if attempt.in_background}
        latest = (attempt for attempt in attempts if attempt.time > idle_since + _RETRYING_SECONDS)
        return any(attempt.destination not in in_background for attempt in latest)

    def _ask_for_stack(self) -> None:
        if STACK_SIGNAL is not None:
            with contextlib.suppress(OSError, psutil.Error):
                # A launcher's own stack says nothing.
                training = {int(path.name.split("-")[1]) for path in self._folder.glob("process-*")}
                ranks = [one.pid for one in psutil.Process(self._pid).children(recursive=True) if one.pid in training]
                os.kill(self._pid if self._pid in training else next(iter(ranks), self._pid), STACK_SIGNAL)
                time.sleep(0.3)
