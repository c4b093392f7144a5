"""One recording, as the causes question it."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from paceline.analysis.account import FEWEST_SAMPLES, Account, Row, account_of, corrected_phases
from paceline.analysis.hotspots import Hotspot, costly_among
from paceline.analysis.job import Job, job_of
from paceline.analysis.kinds import Kind, Purposes
from paceline.analysis.names import MAY_WAIT_FOR_GPU
from paceline.analysis.owners import Owners
from paceline.analysis.profile import LineTime, line_times
from paceline.analysis.shape import Mask, Shape
from paceline.analysis.trace.evidence import TraceEvidence
from paceline.analysis.trace.merging import account_with_trace
from paceline.analysis.trend import SmallTrend, small_trend
from paceline.analysis.verdict import contrasted_steps, judge, phase_seconds
from paceline.core.change import Edit, Experiment
from paceline.core.policy import POLICY, Policy
from paceline.core.values import Location
from paceline.probe.events import Inspected, OnGpu, Work
from paceline.probe.instruments.gpu_flags import Flags
from paceline.probe.instruments.loaders import TrainingLoader
from paceline.probe.instruments.memory import MemoryUse
from paceline.probe.spec import TracePlan
from paceline.storage.recording.profile import Place
from paceline.storage.recording.recording import Recording

_NEARBY_LINES = 6
_TRACED_STEPS, _TRACED_SECONDS = (2, 8), 2.0
_WINDOWS, _WINDOW_SECONDS = 10, 0.2
_ITERATING = (
    "torch.utils.data.dataloader",
    "tqdm",
    "lightning",
    "pytorch_lightning",
    "transformers.trainer",
    "accelerate",
)


class Evidence:
    def __init__(
        self, recording: Recording, traced: Recording | None = None, swapped: tuple[Recording, ...] = ()
    ) -> None:
        """Other runs of the same: one that kept to `trace_plan`, and those with a job's ranks on other nodes."""
        self.job, self._swapped = job_of(recording), swapped
        self.recording = recording = self.job.recording if self.job else recording
        rank = recording.process.rank
        self._traced = traced.of_rank(rank) if traced and rank is not None and rank in traced.ranks else traced
        verdict = judge(recording)
        self.verdict = replace(verdict, phases=corrected_phases(recording, verdict.judged, verdict.phases))
        self.worsens = self.verdict.worsens
        self.events = recording.events
        self.workers = int(recording.effect.get("workers") or 0)

    @cached_property
    def policy(self) -> Policy:
        """Scaled by how much the pace wandered, if the run was steady and long enough to show that."""
        seconds = self.verdict.seconds[self.verdict.judged]
        if self.verdict.shape != Shape.STEADY or seconds.sum() < _WINDOWS * _WINDOW_SECONDS:
            return POLICY
        return Policy.for_times([float(np.median(window)) for window in np.array_split(seconds, _WINDOWS)])

    @cached_property
    def account(self) -> Account:
        if self.trace is None:
            account = account_of(self.recording, self.verdict.judged)
        else:
            account = account_with_trace(self.recording, self.verdict.judged, self._usual, self.trace)
        return self.job.account_with_collectives(account) if self.job else account

    @cached_property
    def swapped(self) -> list[Job]:
        return [job for one in self._swapped if not one.failed and (job := job_of(one))]

    @property
    def slow_node(self) -> str | None:
        """One whose ranks straggle, whichever they are."""
        node = self.job.late_node if self.job and self.swapped else None
        return node if all(one.late_node == node for one in self.swapped) else None

    @property
    def follows_rank(self) -> bool:
        """Whether the latest rank was the latest on another node too."""
        return bool(self.job and self.swapped and all(one.latest.rank == self.job.latest.rank for one in self.swapped))

    @cached_property
    def _rare(self) -> Mask:
        evaluates = (self.recording.steps["evaluation"] > 0).to_numpy() & self.recording.evaluates_occasionally
        return np.asarray(self.verdict.stalls | evaluates)

    @cached_property
    def _usual(self) -> Mask:
        return self.verdict.judged & ~self._rare

    @property
    def usual_share(self) -> float:
        """Of the time, in steps like those of the trace."""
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
        """For a training on a GPU that keeps its pace: the first stretch of usual steps that is long enough."""
        if not self.can_trace or self.worsens or self._usual.sum() < _TRACED_STEPS[0] + 1:
            return None
        first, step_seconds = int(self._usual.argmax()), float(self.verdict.seconds[self._usual].mean())
        for count in range(int(np.clip(_TRACED_SECONDS / step_seconds, *_TRACED_STEPS)), 1, -1):
            # The step before them warms the profiler up.
            clear = np.convolve(~self._rare[first:], np.ones(count + 1), "valid") == count + 1
            if clear.any():
                start = int(self.verdict.numbers[first + clear.argmax()])
                return TracePlan(start=start, stop=start + count + 1)
        return None

    @cached_property
    def trace(self) -> TraceEvidence | None:
        """None too if the profiler saw no kernel, as where it may not use CUPTI."""
        timeline = self._traced.timeline if self._traced and self.trace_plan else None
        if timeline is None or timeline.work.empty:
            return None
        return TraceEvidence(timeline, self.usual_ms)

    def may_only_wait(self, where: Location | None) -> bool:
        """Whether a statement's time may be that of kernels launched just before it, which only a trial can tell."""
        if where is None or not self.events(OnGpu) or any(event.launches for event in self.events(Inspected)):
            return False
        on_host = [row for row in self.account.rows if row.where == where and not row.on_device]
        return not self.trace and bool(on_host) and bool(MAY_WAIT_FOR_GPU.search(where.text))

    @property
    def gpu_flags(self) -> Flags:
        return (self.events(Flags) or [Flags()])[-1]

    @cached_property
    def owners(self) -> Owners:
        return Owners(self.recording, self.verdict.judged)

    @cached_property
    def steady_rows(self) -> list[Row]:
        """The account, less the statements whose time grows. Where the work itself grows, nothing is waste."""
        growing = {entry.where for entry in self.culprits(self.changed_lines)} if self.worsens else set()
        # Nor is the rest of a chore that grows.
        chores = {row.path[0] for row in self.account.rows if row.where in growing and row.kind == Kind.UPKEEP}
        growing |= {row.where for row in self.account.rows if row.where and row.path and row.path[0] in chores}
        sampled = self.verdict.judged[self.recording.profile[0]["step"]].sum() >= FEWEST_SAMPLES
        rows = [row for row in self.account.rows if sampled and row.where and row.where not in growing]
        rows = [row for row in rows if not row.is_between_ranks]
        # The second step holds each chore under `if step % N == 0`. If the run ends soon after, N is not known.
        seconds = self.recording.steps["seconds"].to_numpy()
        if self.recording.cut_short and self.verdict.judged[1:2].any() and seconds[1] > seconds[2:].sum():
            rows = [row for row in rows if row.kind != Kind.UPKEEP]
        return [row for row in rows if not (self.verdict.more_work and row.kind in (Kind.MODEL, Kind.DISPATCH))]

    @cached_property
    def hotspots(self) -> list[Hotspot]:
        return costly_among(self.steady_rows, self.owners.work)

    def work_at(self, where: Location | None) -> list[Work]:
        """Its torch calls in an inspected step."""
        return [one for one in self.owners.work if one.where == where]

    def edit(self, experiment: Experiment, where: Location) -> Edit:
        return Edit(experiment, where.file, where.line, "", self.training_lines(where.file), where.name)

    def training_lines(self, file: str) -> tuple[int, ...]:
        """Those from which the backward pass or the update is reached."""
        return self._purposes.training_lines(file)

    @cached_property
    def _purposes(self) -> Purposes:
        return Purposes(self.recording, self.owners)

    @property
    def slow_excess(self) -> float:
        """The share of a slow step that a fast one does without."""
        return 1 - 1 / max(self.verdict.slowdown or 1, 1) if self.verdict.changes else 0.0

    @property
    def wait_grows(self) -> bool:
        """Whether it slows down mostly in waiting for data."""
        growth = self.verdict.phase_growth_ms
        return self.worsens and not self.verdict.more_work and growth["data"] > sum(growth.values()) / 2

    @property
    def gauged_seconds(self) -> float:
        """The training time that the gauges cover."""
        seconds = self.recording.steps["seconds"]
        return max(float(seconds.iloc[1:].sum()) * self.verdict.steps / len(seconds), 1e-9)

    @cached_property
    def hardware_table(self) -> pd.DataFrame:
        """The samples taken while it trained."""
        table = self.recording.hardware
        return table[(table["step"] > 0) & (table["step"] < self.verdict.steps)]

    def hardware_in_stretch(self, *, fast: bool = False) -> pd.DataFrame:
        """The samples over the slow steps, or the fast; or over all, where nothing changes."""
        table, verdict = self.hardware_table, self.verdict
        if table.empty:  # a very short training: the samples around it are all there is
            return self.recording.hardware[-1:]
        if not verdict.changes or verdict.shape == Shape.SPIKES:
            return table
        window = contrasted_steps(verdict)[fast][np.searchsorted(verdict.numbers, table["step"])]
        return table[window] if window.any() or fast else table

    def hardware(self, column: str, *, fast: bool = False) -> float | None:
        """A metric's mean over those samples; None if it was not measured."""
        table = self.hardware_in_stretch(fast=fast)
        mean = table[column].mean() if column in table else np.nan
        return None if np.isnan(mean) else float(mean)

    @property
    def waits_more_when_slow(self) -> bool:
        """Whether waiting for a core came with the slowdown."""
        columns = ("run_queue_cores", "throttled_cores", *(() if self.verdict.steal_discounted else ("steal_cores",)))
        slow, fast = (sum(self.hardware(name, fast=side) or 0 for name in columns) for side in (False, True))
        return self.verdict.changes and slow >= 0.5 and slow >= 2 * fast

    @cached_property
    def steady_lines(self) -> list[LineTime]:
        """Lines by their time in the steps that are not slow."""
        normal = contrasted_steps(self.verdict)[1] & ~self.verdict.stalls
        if not normal.any():
            return []
        return line_times(self.recording, self.verdict.seconds, normal)

    @cached_property
    def changed_lines(self) -> list[LineTime]:
        """Lines by the time they gained in the slow steps."""
        if not self.verdict.changes:
            return []
        slow, fast = contrasted_steps(self.verdict)
        return line_times(self.recording, self.verdict.seconds, slow, fast)

    @cached_property
    def stall_lines(self) -> tuple[list[LineTime], float]:
        """Lines by the time they gained in stalls or slow stretches, and those steps' share of the time."""
        verdict = self.verdict
        stalls = verdict.slow if verdict.shape == Shape.INTERMITTENT else verdict.stalls
        if not stalls.any():
            return [], 0.0
        weight = float(verdict.seconds[stalls].sum() / verdict.seconds[verdict.judged].sum())
        return line_times(self.recording, verdict.seconds, stalls, verdict.judged & ~stalls), weight

    @cached_property
    def _whole_run_lines(self) -> list[LineTime]:
        verdict = self.verdict
        among = contrasted_steps(verdict)[0] if self.worsens else verdict.judged
        return line_times(self.recording, verdict.seconds, among) if among.any() else []

    @cached_property
    def trend(self) -> SmallTrend | None:
        """Only for a run that was cut short: one that reached its end has no future."""
        if not self.recording.cut_short or self.verdict.shape != Shape.STEADY:
            return None
        work = self.recording.steps["elements"][self.verdict.judged].dropna().to_numpy()
        if len(work) >= 10 and work[-len(work) // 5 :].mean() > 1.03 * work[: len(work) // 5].mean():
            return None
        return small_trend(phase_seconds(self.recording)[0], self.verdict.judged, self.verdict.steps)

    def trending_line(self) -> LineTime | None:
        """The line whose share of the step grew most from the first third to the last."""
        verdict = self.verdict
        position = verdict.numbers / verdict.steps
        level = np.ones(len(position))  # shares, so that the machine's speed cancels
        lines = line_times(
            self.recording, level, verdict.judged & (position > 2 / 3), verdict.judged & (position < 1 / 3)
        )
        return next((entry for entry in lines if entry.sure), None)

    @staticmethod
    def culprits(entries: list[LineTime]) -> list[LineTime]:
        """The lines that account for a change. The training only waits at a line if the work is elsewhere."""
        main = [entry for entry in entries if entry.place == Place.MAIN]
        large = [entry for entry in entries if entry.sure and entry.share >= POLICY.culprit_share]
        found = []
        for entry in large:
            grown = entry.slow_ms / max(entry.fast_ms, 1e-9)
            # Against the steadier half of the step's other lines, since there may be a second culprit.
            apart = (e for e in main if e is not entry and (e.phase != "data" or entry.place != Place.WORKER))
            others = sorted((e for e in apart if e.fast_ms), key=lambda e: e.slow_ms / e.fast_ms)
            usual = np.cumsum([e.fast_ms for e in others])
            rest = others[int(np.searchsorted(usual, usual[-1] / 2))] if others else None
            everywhere = 0.0 if rest is None else max(1.0, rest.slow_ms / rest.fast_ms)
            if rest is not None and rest.samples < FEWEST_SAMPLES and entry.rest_growth is not None:
                # A line that takes most of the step leaves the others too few samples to go by.
                everywhere = min(everywhere, max(1.0, entry.rest_growth))
            if grown >= POLICY.concentrated * everywhere:
                found.append(entry)
        if any(entry.place == Place.WORKER for entry in found):
            found = [entry for entry in found if entry.place != Place.MAIN or entry.phase != "data"]
        if threads := [entry for entry in found if entry.place == Place.THREAD]:
            # A busy thread makes every line of the training's wait for the GIL.
            found = threads + [entry for entry in found if entry.place == Place.WORKER]
        return found[:3]

    def top_line(self) -> Location | None:
        lines = self.changed_lines or self._whole_run_lines
        return lines[0].where if lines else None

    def share_of(self, lines: Collection[Location | None]) -> float:
        """Of the slow steps' time. Time in workers counts as far as the training waits for them."""
        entries = self._whole_run_lines
        in_workers = sum(entry.share for entry in entries if entry.place == Place.WORKER)
        weights = {Place.WORKER: (self.verdict.phases["data"] or 0) / max(in_workers, 1e-9)}
        return min(1.0, sum(entry.share * weights.get(entry.place, 1.0) for entry in entries if entry.where in lines))

    def lines_near(self, line: Location | None) -> set[Location]:
        """A line, and those that follow it in the same function."""
        # As the samples have it: a comprehension's frame has a name of its own.
        line = next((entry.where for entry in self._whole_run_lines if entry.where == line), line)
        return {
            entry.where
            for entry in self._whole_run_lines
            if line is not None
            and (entry.where.file, entry.where.function) == (line.file, line.function)
            and 0 <= entry.where.line - line.line <= (0 if line.function == "<module>" else _NEARBY_LINES)
        }

    def hottest_in_dataset(self) -> LineTime | None:
        """The user's line that takes most of the time in which batches are made, if their code does."""
        lines = [entry for entry in self.steady_lines if entry.phase == "data"]
        workers = [entry for entry in lines if entry.place == Place.WORKER]
        inside = workers or [entry for entry in lines if not (entry.call or "").startswith(_ITERATING)]
        if not inside or sum(entry.share for entry in inside) < 0.4 * sum(e.share for e in workers or lines):
            return None
        return inside[0]

    @property
    def loader(self) -> TrainingLoader | None:
        return next(reversed(self.events(TrainingLoader)), None)

    def growing_container(self) -> MemoryUse | None:
        return next((reading for reading in reversed(self.events(MemoryUse)) if reading.name), None)
