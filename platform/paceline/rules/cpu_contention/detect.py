"""Detect that something else has the cores: the host, a quota, other processes, or the script's own."""

from dataclasses import replace

from paceline.analysis.evidence import Evidence
from paceline.rules.cause import Cause
from paceline.rules.hypothesis import Hypothesis

_NOTICEABLE_CORES = 0.25  # any machine loses a little to its background work
_SPARE_PROCESSES = 0.25  # the count is a mean, which a short-lived child raises a little


class CpuContention(Cause):
    """Reports the first competitor that the operating system's figures show."""

    title = "competition for the CPU"
    within = ("growing_work", "blocking_call")

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        when = " during the slow steps" if evidence.verdict.changes else ""
        for find_competitor in (_host, _quota, _other_processes, _own_ranks, _own_processes):
            hypothesis = find_competitor(evidence, when)
            if hypothesis is not None:
                return [replace(hypothesis, explains=evidence.waits_more_when_slow)]
        return []

    def unmeasured(self, evidence: Evidence) -> str | None:
        return "no run-queue readings" if evidence.hardware("run_queue_cores") is None else None


def _metric(evidence: Evidence, name: str) -> float:
    return evidence.hardware(name) or 0.0


def _ranks_on_node(evidence: Evidence) -> int:
    if evidence.job is None:
        return 1
    return sum(rank.node == evidence.recording.node_name for rank in evidence.job.ranks)


def _host(evidence: Evidence, when: str) -> Hypothesis | None:
    stolen = _metric(evidence, "steal_cores")
    if evidence.verdict.steal_discounted or stolen < _NOTICEABLE_CORES:
        return None
    summary = f"This virtual machine's host steals {stolen:.1f} cores' worth of time{when}."
    return Hypothesis(summary, "Use an instance with dedicated cores; on a burstable one, check its CPU credits.")


def _quota(evidence: Evidence, when: str) -> Hypothesis | None:
    throttled, quota = _metric(evidence, "throttled_cores"), _metric(evidence, "quota_cores")
    if throttled < _NOTICEABLE_CORES:
        return None
    summary = f"A quota of {quota:g} cores throttles it for {throttled:.1f} s each second{when}."
    return Hypothesis(summary, "Raise the container's CPU limit.")


def _other_processes(evidence: Evidence, when: str) -> Hypothesis | None:
    waiting = _metric(evidence, "run_queue_cores")
    others = _metric(evidence, "machine_cores") - _metric(evidence, "cpu_cores") - _metric(evidence, "paceline_cores")
    others = max(0.0, others)
    if min(waiting, others) < _NOTICEABLE_CORES * _ranks_on_node(evidence):
        return None
    summary = f"Other processes use {others:.1f} cores{when}, while {waiting:.1f} of its threads wait for one."
    return Hypothesis(summary, "Move the other work, or give each job its own cores with taskset.")


def _own_ranks(evidence: Evidence, when: str) -> Hypothesis | None:
    ranks, cores = _ranks_on_node(evidence), _metric(evidence, "allowed_cpus")
    if not 0 < cores < ranks:
        return None
    waiting = _metric(evidence, "run_queue_cores")
    summary = f"{ranks} ranks share {cores:.0f} cores, and {waiting:.1f} of their threads wait for one."
    return Hypothesis(summary, "Start no more ranks on a node than it has cores.")


def _own_processes(evidence: Evidence, when: str) -> Hypothesis | None:
    if evidence.job:
        return None  # a rank's own threads for communication always queue a little
    waiting, children = _metric(evidence, "run_queue_cores"), _metric(evidence, "processes") - 1
    if waiting < _NOTICEABLE_CORES or children <= evidence.workers + _SPARE_PROCESSES:
        return None
    summary = f"It has {children:.0f} processes of its own{when}, and {waiting:.1f} of its threads wait for a core."
    return Hypothesis(summary, "Start fewer side processes, or give them other cores.")
