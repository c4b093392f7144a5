"""Threads that are started again and again, and keep running."""

import numpy as np

from paceline.analysis.evidence import Evidence
from paceline.probe.instruments.threads import StartedThreads, Threads
from paceline.rules.cause import Cause, Hypothesis
from paceline.storage.recording.profile import Place

_MANY = 5
_BUSY_CORES = 0.1
_MORE_WHEN_SLOW = 1.5


def _slow_with_more(evidence: Evidence, readings: list[StartedThreads]) -> bool:
    """Threads take the GIL in bursts, so their growing cost can look like stalls or slow stretches."""
    verdict = evidence.verdict
    slow, fast = verdict.judged & verdict.slow, verdict.judged & ~verdict.slow
    if not (verdict.changes and slow.any() and fast.any()):
        return False
    counts = np.interp(verdict.numbers, [one.step for one in readings], [one.count for one in readings])
    return bool(np.median(counts[slow]) >= _MORE_WHEN_SLOW * np.median(counts[fast]))


class ThreadLeak(Cause):
    title = "leaking threads"
    instrument = Threads
    within = ("growing_work", "blocking_call", "cpu_contention", "thread_oversubscription")

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        readings = evidence.events(StartedThreads)
        readings = [reading for reading in readings if reading.site == readings[-1].site]
        if len(readings) < 2 or readings[-1].count < max(_MANY, 2 * readings[0].count):
            return []
        earlier, last = readings[min(len(readings) * 2 // 3, len(readings) - 2)], readings[-1]
        summary = f"Threads pile up: {readings[0].count:,} -> {last.count:,}, all started by one line."
        share, in_bursts = None, not evidence.worsens and _slow_with_more(evidence, readings)
        # With no growth to set them apart, the threads' own lines would pass for faults of their own.
        rows = [row for row in evidence.account.rows if row.place == Place.THREAD] if in_bursts else []
        if last.cpu_seconds is not None and earlier.cpu_seconds is not None:
            cores = (last.cpu_seconds - earlier.cpu_seconds) / (last.time - earlier.time)
            if cores < _BUSY_CORES:
                return []  # idle threads cost no time
            summary += f" By the end they use {cores:.1f} cores, and Python code holds up the training's own."
            # Their CPU time understates the cost: each turn at the GIL also leaves the training waiting.
            share = evidence.slow_excess if evidence.worsens else min(cores, 0.15)
            if in_bursts:
                share = max(evidence.verdict.lost_share or 0, sum(row.share for row in rows))
        elif not evidence.worsens:
            return []
        fix = "Start one thread and reuse it, or stop and join each before starting the next."
        lines, explains = frozenset(row.where for row in rows if row.where), evidence.worsens or in_bursts
        return [Hypothesis(summary, fix, last.site, share=share, grows=True, explains=explains, lines=lines)]
