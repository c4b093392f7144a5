"""A recording's account, combined with a trace of the same training and with its other ranks."""

from functools import cached_property

import numpy as np

from paceline.analysis.account import Account, Row, account_of
from paceline.analysis.evidence.lines import LineEvidence
from paceline.analysis.hotspots import Hotspot, hotspots_among
from paceline.analysis.job import Job, job_of
from paceline.analysis.kinds import Kind
from paceline.analysis.names import MAY_WAIT_FOR_GPU
from paceline.analysis.profile import FEWEST_SAMPLES, sample_count
from paceline.analysis.trace.evidence import TraceEvidence
from paceline.analysis.trace.merging import account_with_trace
from paceline.analysis.trace.plan import plan_trace
from paceline.core.values import Location
from paceline.probe.events import Inspected, OnGpu
from paceline.probe.spec import TracePlan
from paceline.storage.arrays import Mask
from paceline.storage.recording.recording import Recording


class Evidence(LineEvidence):
    """Everything that a rule can ask about a recording. In a distributed job, it is of the rank that others wait for.

    `traced` is another run of the same training that kept to `trace_plan`. `swapped` are runs with the job's ranks on
    other nodes.
    """

    def __init__(
        self, recording: Recording, traced: Recording | None = None, swapped: tuple[Recording, ...] = ()
    ) -> None:
        self.job = job_of(recording)
        super().__init__(self.job.recording if self.job else recording)
        rank = self.recording.process.rank
        if traced and rank is not None and rank in traced.ranks:
            traced = traced.of_rank(rank)
        self._traced = traced
        self._swapped = swapped

    @cached_property
    def account(self) -> Account:
        if self.trace is None:
            account = account_of(self.recording, self.verdict.judged)
        else:
            account = account_with_trace(self.recording, self.verdict.judged, self._usual, self.trace)
        return self.job.account_with_collectives(account) if self.job else account

    @cached_property
    def steady_rows(self) -> list[Row]:
        """The account's rows that may be waste throughout: those with a statement whose time does not grow."""
        if sample_count(self.recording, self.verdict.judged) < FEWEST_SAMPLES:
            return []
        excused_kinds = set()
        if self.verdict.more_work:  # where the work itself grows, none of it is waste
            excused_kinds |= {Kind.MODEL, Kind.DISPATCH}
        if self._saw_upkeep_only_once():
            excused_kinds.add(Kind.UPKEEP)
        growing = self._growing_statements()
        rows = [row for row in self.account.rows if row.where and row.where not in growing]
        return [row for row in rows if not row.is_between_ranks and row.kind not in excused_kinds]

    def _growing_statements(self) -> set[Location | None]:
        """The culprits of a decay or a cliff, with the other statements of any upkeep that they are part of."""
        if not self.worsens:
            return set()
        rows = self.account.rows
        growing: set[Location | None] = {line.where for line in self.culprits(self.changed_lines)}
        callers = {row.path[0] for row in rows if row.where in growing and row.kind == Kind.UPKEEP and row.path}
        return growing | {row.where for row in rows if row.path and row.path[0] in callers}

    def _saw_upkeep_only_once(self) -> bool:
        """The second step holds all work under `if step % N == 0`. If the run ends soon after, N is not known."""
        seconds = self.recording.steps["seconds"].to_numpy()
        return bool(self.recording.cut_short and self.verdict.judged[1:2].any() and seconds[1] > seconds[2:].sum())

    @cached_property
    def hotspots(self) -> list[Hotspot]:
        return hotspots_among(self.steady_rows, self.owners.work)

    @cached_property
    def swapped(self) -> list[Job]:
        jobs = [job_of(recording) for recording in self._swapped if not recording.failed]
        return [job for job in jobs if job]

    @property
    def slow_node(self) -> str | None:
        """The node whose ranks straggle, whichever ranks those are."""
        if not self.job or not self.swapped:
            return None
        node = self.job.late_node
        return node if all(job.late_node == node for job in self.swapped) else None

    @property
    def follows_rank(self) -> bool:
        """Whether the latest rank was the latest on another node too."""
        if not self.job or not self.swapped:
            return False
        return all(job.latest.rank == self.job.latest.rank for job in self.swapped)

    @cached_property
    def _rare(self) -> Mask:
        """The steps that stall or evaluate."""
        evaluates = (self.recording.steps["evaluation"] > 0).to_numpy() & self.recording.evaluates_occasionally
        return np.asarray(self.verdict.stalls | evaluates)

    @cached_property
    def _usual(self) -> Mask:
        return self.verdict.judged & ~self._rare

    @property
    def usual_share(self) -> float:
        """The share of the time that is in steps like those of the trace."""
        seconds = self.recording.steps["seconds"]
        return float(seconds[self._usual].sum() / seconds[self.verdict.judged].sum())

    @property
    def usual_ms(self) -> float:
        return 1000 * float(self.recording.steps["seconds"][self._usual].mean())

    @property
    def can_trace(self) -> bool:
        """On a CPU a trace tells no more than the samples; benchmarks/accounts.py compares the two."""
        return bool(self.events(OnGpu))

    @cached_property
    def trace_plan(self) -> TracePlan | None:
        """The steps to trace, for a training on a GPU that keeps its speed."""
        if not self.can_trace or self.worsens:
            return None
        return plan_trace(self.verdict, self._rare)

    @cached_property
    def trace(self) -> TraceEvidence | None:
        """The traced steps. None too if the profiler saw no kernel, as where it may not use CUPTI."""
        timeline = self._traced.timeline if self._traced and self.trace_plan else None
        if timeline is None or timeline.work.empty:
            return None
        return TraceEvidence(timeline, self.usual_ms)

    def may_only_wait(self, where: Location | None) -> bool:
        """Whether a statement's time may be that of kernels launched just before it, which only a trial can tell."""
        if where is None or not self.events(OnGpu) or not MAY_WAIT_FOR_GPU.search(where.text):
            return False
        if self.trace or any(event.launches for event in self.events(Inspected)):
            return False
        return any(row.where == where and not row.on_device for row in self.account.rows)
