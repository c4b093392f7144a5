"""Something else has the cores: the host, a quota, another process, or a thread of the script's own."""

from paceline.analysis.evidence import Evidence
from paceline.rules.cause import Cause, Hypothesis

_NOTICEABLE_CORES = 0.25


class CpuContention(Cause):
    title = "competition for the CPU"
    within = ("growing_work", "blocking_call")

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        def level(column: str) -> float:
            return evidence.hardware(column) or 0.0

        verdict, waiting = evidence.verdict, level("run_queue_cores")
        others = max(0.0, level("machine_cores") - level("cpu_cores") - level("paceline_cores"))
        ranks = sum(one.node == evidence.recording.node_name for one in evidence.job.ranks) if evidence.job else 1
        when = " during the slow steps" if verdict.changes else ""
        if not verdict.steal_discounted and level("steal_cores") >= _NOTICEABLE_CORES:
            summary = f"This virtual machine's host steals {level('steal_cores'):.1f} cores' worth of time{when}."
            fix = "Use an instance with dedicated cores; on a burstable one, check its CPU credits."
        elif level("throttled_cores") >= _NOTICEABLE_CORES:
            summary = (
                f"A quota of {level('quota_cores'):g} cores throttles it for "
                f"{level('throttled_cores'):.1f} s each second{when}."
            )
            fix = "Raise the container's CPU limit."
        elif min(waiting, others) >= _NOTICEABLE_CORES * ranks:
            summary = f"Other processes use {others:.1f} cores{when}, while {waiting:.1f} of its threads wait for one."
            fix = "Move the other work, or give each job its own cores with taskset."
        elif ranks > (cores := level("allowed_cpus")) > 0:
            summary = f"{ranks} ranks share {cores:.0f} cores, and {waiting:.1f} of their threads wait for one."
            fix = "Start no more ranks on a node than it has cores."
        # A rank's own threads for communication always queue a little.
        elif waiting >= _NOTICEABLE_CORES and not evidence.job and level("processes") > 1.25 + evidence.workers:
            summary = (
                f"It has {level('processes') - 1:.0f} processes of its own{when}, "
                f"and {waiting:.1f} of its threads wait for a core."
            )
            fix = "Start fewer side processes, or give them other cores."
        else:
            return []
        return [Hypothesis(summary, fix, explains=evidence.waits_more_when_slow)]

    def unmeasured(self, evidence: Evidence) -> str | None:
        return "no run-queue readings" if evidence.hardware("run_queue_cores") is None else None
