"""More compute threads than cores that are really free: they spin while waiting for each other."""

from __future__ import annotations

import math
import os
from typing import TYPE_CHECKING, Any

from paceline.causes._base import Cause, Remedy, Suspicion
from paceline.probe import frames
from paceline.probe.patching import wrap

if TYPE_CHECKING:
    from paceline.analysis.evidence import Evidence
    from paceline.probe.session import Probe

_WAITING_CORES = 0.3


def _fewer(threads: int, cores: float) -> int:
    """As many as there are cores; or half, if that many already have to wait."""
    return max(1, math.floor(cores) if cores < threads else threads // 2)


class ThreadOversubscription(Cause):
    title = "too many threads"
    reversible = "threads"
    within = ("growing_work", "blocking_call", "cpu_contention")

    def __init__(self, probe: Probe) -> None:
        import torch

        super().__init__(probe)
        self._threads = torch.get_num_threads
        self._site: frames.Place | None = None
        self._undo: Any = None

        @wrap(torch, "set_num_threads")
        def _(original: Any) -> Any:
            def set_num_threads(*args: Any, **kwargs: Any) -> None:
                self._site = frames.caller()
                original(*args, **kwargs)

            return set_num_threads

    def gauge(self) -> dict[str, Any] | None:
        return {"threads": self._threads(), "site": frames.with_source(self._site)}

    def flip_value(self) -> Any:
        from paceline.runner.cgroups import CpuGroup

        threads = self._threads()
        if threads == 1:
            return None
        cores: float = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return _fewer(threads, min(cores, CpuGroup(os.getpid()).read()[0] or math.inf))

    def flip(self, value: Any) -> None:
        from paceline.probe.overrides.threads import resize_pools

        if value:
            self._undo = resize_pools(self.probe.spec, value)
        else:
            self._undo()

    @staticmethod
    def suspect(evidence: Evidence) -> list[Suspicion]:
        readings = evidence.gauges("thread_oversubscription")
        threads = max((reading["threads"] for reading in readings), default=1)
        pools = evidence.recording.last("process").get("pools", [])
        widest = max([threads, *(pool["threads"] for pool in pools)])
        allowed, quota = evidence.hardware("allowed_cpus"), evidence.hardware("quota_cores")
        cores = min(allowed or evidence.recording.info.get("machine", {}).get("cpus") or math.inf, quota or math.inf)
        waiting, throttled = evidence.hardware("run_queue_cores") or 0, evidence.hardware("throttled_cores") or 0
        # A host that steals a core also leaves threads queueing, and no thread count cures that.
        queueing = waiting + throttled >= max(_WAITING_CORES, evidence.hardware("steal_cores") or 0)
        if widest == 1 or not (queueing or threads > math.ceil(cores - 0.25)):
            return []
        # With torch on one thread, another library's pool counts only if it is seen at work.
        if threads == 1 and (evidence.hardware("cpu_cores") or 0) + waiting + throttled < 1 + _WAITING_CORES:
            return []
        whose = "" if threads > 1 else " of " + max(pools, key=lambda pool: pool["threads"])["library"]
        threads = threads if threads > 1 else widest
        limit = f"a quota of {quota:g} cores" if quota == cores else f"{cores:.0f} usable core" + "s" * (cores >= 1.5)
        summary = f"{threads} compute threads{whose} run on {limit}, and {waiting:.1f} on average wait for a core."
        if throttled >= 0.05:
            summary += f" The quota throttles them for {throttled:.1f} s each second."

        def remedy(count: int) -> Remedy:
            return Remedy(
                settings={"threads": count},
                label=f"With {count} thread" + "s" * (count > 1),
                fix=f"Set OMP_NUM_THREADS={count} before Python starts: torch's own setting does not reach that pool."
                if whose
                else f"Call torch.set_num_threads({count}) before any work, and set OMP_NUM_THREADS={count}.",
            )

        remedies = tuple(map(remedy, dict.fromkeys([_fewer(threads, cores), 1])))
        where = evidence.line(readings[-1]["site"]) if readings and not whose else None
        explains = evidence.waits_more_when_slow
        return [Suspicion(summary=summary, where=where, fix=remedies[0].fix, remedies=remedies, explains=explains)]

    @staticmethod
    def unmeasured(evidence: Evidence) -> str | None:
        return "no run-queue readings" if evidence.hardware("run_queue_cores") is None else None
