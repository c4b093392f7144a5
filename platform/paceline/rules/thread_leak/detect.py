"""Detect threads that are started again and again, and keep running."""

from collections.abc import Sequence

import numpy as np

from paceline.analysis.account import Account
from paceline.analysis.evidence import Evidence
from paceline.probe.instruments.threads import StartedThreads, Threads
from paceline.rules.cause import Cause
from paceline.rules.finding import Finding
from paceline.rules.hypothesis import Hypothesis
from paceline.storage.recording.profile import Place

_MIN_THREADS = 5  # a small pool may start its threads one by one
_MIN_BUSY_CORES = 0.1  # idle threads cost no time
_MIN_RATIO_WHEN_SLOW = 1.5  # of the threads in slow steps to those in fast ones
_MAX_STEADY_SHARE = 0.15  # with no slowdown to show for them, they stay suspected
_FIX = "Start one thread and reuse it, or stop and join each before starting the next."


class ThreadLeak(Cause):
    """Reports the line whose running threads have doubled in number."""

    title = "leaking threads"
    instrument = Threads
    within = ("growing_work", "blocking_call", "cpu_contention", "thread_oversubscription")

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        all_readings = evidence.events(StartedThreads)
        readings = [reading for reading in all_readings if reading.site == all_readings[-1].site]
        if len(readings) <= 1 or readings[-1].count < max(_MIN_THREADS, 2 * readings[0].count):
            return []
        summary = f"Threads pile up: {readings[0].count:,} -> {readings[-1].count:,}, all started by one line."
        in_bursts = not evidence.worsens and _slow_steps_have_more_threads(evidence, readings)
        # With no growth to set them apart, the threads' own lines would pass for faults of their own.
        rows = [row for row in evidence.account.rows if row.place == Place.THREAD] if in_bursts else []

        cores, share = _cores_at_the_end(readings), None
        if cores is None and not evidence.worsens:
            return []
        if cores is not None:
            if cores < _MIN_BUSY_CORES:
                return []
            summary += f" By the end they use {cores:.1f} cores, and Python code holds up the training's own."
            # Their CPU time understates the cost: each turn at the GIL also leaves the training waiting.
            if evidence.worsens:
                share = evidence.slow_excess
            elif in_bursts:
                share = max(evidence.verdict.lost_share or 0, sum(row.share for row in rows))
            else:
                share = min(cores, _MAX_STEADY_SHARE)
        lines = frozenset(row.where for row in rows if row.where)
        explains = evidence.worsens or in_bursts
        return [Hypothesis(summary, _FIX, readings[-1].site, share=share, grows=True, explains=explains, lines=lines)]

    def amend_account(self, account: Account, finding: Finding, evidence: Evidence) -> Account:
        """Charge the threads' time to the line that starts them."""
        return account.with_threads_at(finding.where) if finding.is_measured else account


def _cores_at_the_end(readings: Sequence[StartedThreads]) -> float | None:
    """Return the cores that the threads use over the last third of the readings, if that was measured."""
    earlier, last = readings[min(len(readings) * 2 // 3, len(readings) - 2)], readings[-1]
    if last.cpu_seconds is None or earlier.cpu_seconds is None:
        return None
    return (last.cpu_seconds - earlier.cpu_seconds) / (last.time - earlier.time)


def _slow_steps_have_more_threads(evidence: Evidence, readings: Sequence[StartedThreads]) -> bool:
    """Threads take the GIL in bursts, so their growing cost can look like stalls or slow stretches."""
    verdict = evidence.verdict
    slow, fast = verdict.judged & verdict.slow, verdict.judged & ~verdict.slow
    if not (verdict.changes and slow.any() and fast.any()):
        return False
    counts = np.interp(verdict.numbers, [reading.step for reading in readings], [reading.count for reading in readings])
    return bool(np.median(counts[slow]) >= _MIN_RATIO_WHEN_SLOW * np.median(counts[fast]))
