"""More compute threads than cores that are really free: they spin while waiting for each other."""

import math
import re

from paceline.analysis.evidence import Evidence
from paceline.analysis.kinds import Kind
from paceline.analysis.names import USES_BLAS
from paceline.probe.instruments.compute_threads import ComputeThreads, PoolSize
from paceline.rules.cause import Cause, Hypothesis, Intervention
from paceline.rules.threads.runtime import fewer

_WAITING_CORES = 0.3
_TORCH_BLAS = re.compile("matmul|mm$|dot|linalg")


def _rival_pool(evidence: Evidence, threads: int, cores: float) -> Hypothesis | None:
    """NumPy's pool goes on spinning after its work, just when torch's wants the same cores."""
    pool = next(
        (one for one in evidence.recording.process.pools or () if one.library == "openblas" and one.threads > 1), None
    )
    for row in evidence.account.rows if pool and pool.owner != "torch" and pool.threads + threads > cores else ():
        by_torch = row.passes or any(_TORCH_BLAS.search(one.operation) for one in evidence.work_at(row.where))
        if pool and row.where and not by_torch and USES_BLAS.search(f"{row.where.text} {row.call}"):
            owner = {"scipy": "SciPy"}.get(pool.owner or "", "NumPy")
            summary = (
                f"This statement computes in {owner}'s own pool of {pool.threads} OpenBLAS threads, "
                f"which competes with torch's {threads} for {cores:.0f} cores."
            )
            fix = "Set OPENBLAS_NUM_THREADS=1 before Python starts."
            both = "Call torch.set_num_threads(1) before any work, and set OMP_NUM_THREADS=1."
            interventions = (
                Intervention({"blas_threads": 1}, f"With one thread in {owner}'s pool", fix, False),
                Intervention({"threads": 1}, "With 1 thread in every pool", both),
            )
            return Hypothesis(summary, fix, row.where, interventions, explains=evidence.waits_more_when_slow)
    return None


class ThreadOversubscription(Cause):
    title = "too many threads"
    instrument = ComputeThreads
    spreads_as = Kind.WAITING
    within = ("growing_work", "blocking_call", "cpu_contention")

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        readings, pools = evidence.events(PoolSize), evidence.recording.process.pools or ()
        threads = max((reading.threads for reading in readings), default=1)
        widest = max([threads, *(pool.threads for pool in pools)])
        allowed, quota = evidence.hardware("allowed_cpus"), evidence.hardware("quota_cores")
        cores = min(allowed or evidence.recording.info.machine.cpus or math.inf, quota or math.inf)
        waiting, throttled = evidence.hardware("run_queue_cores") or 0, evidence.hardware("throttled_cores") or 0
        # A host that steals a core also leaves threads queueing, and no thread count cures that.
        queueing = waiting + throttled >= max(_WAITING_CORES, evidence.hardware("steal_cores") or 0)
        if widest == 1 or not (queueing or threads > math.ceil(cores - 0.25)):
            return []
        # With torch on one thread, another library's pool counts only if it is seen at work.
        if threads == 1 and (
            evidence.job or (evidence.hardware("cpu_cores") or 0) + waiting + throttled < 1 + _WAITING_CORES
        ):
            return []
        if threads > 1 and (rival := _rival_pool(evidence, threads, cores)):
            return [rival]
        whose = "" if threads > 1 else " of " + max(pools, key=lambda pool: pool.threads).library
        threads = threads if threads > 1 else widest
        limit = f"a quota of {quota:g} cores" if quota == cores else f"{cores:.0f} usable core" + "s" * (cores >= 1.5)
        summary = f"{threads} compute threads{whose} run on {limit}, and {waiting:.1f} on average wait for a core."
        if throttled >= 0.05:
            summary += f" The quota throttles them for {throttled:.1f} s each second."

        def fix(count: int) -> str:
            if whose:
                return (
                    f"Set OMP_NUM_THREADS={count} before Python starts: torch's own setting does not reach that pool."
                )
            return f"Call torch.set_num_threads({count}) before any work, and set OMP_NUM_THREADS={count}."

        counts = list(dict.fromkeys([fewer(threads, cores), 1]))
        interventions = tuple(Intervention({"threads": n}, f"With {n} thread" + "s" * (n > 1), fix(n)) for n in counts)
        where = readings[-1].site if readings and not whose else None
        return [Hypothesis(summary, fix(counts[0]), where, interventions, explains=evidence.waits_more_when_slow)]

    def unmeasured(self, evidence: Evidence) -> str | None:
        return "no run-queue readings" if evidence.hardware("run_queue_cores") is None else None
