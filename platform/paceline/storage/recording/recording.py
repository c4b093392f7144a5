"""`Recording`: what one run left on disk. Whatever is whole opens, even if the run was killed in mid-write."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from paceline.core import files
from paceline.core.change import NO_CHANGE, Change
from paceline.core.errors import UsageError
from paceline.probe.events import (
    STEPS,
    TRACE_FILE,
    Ended,
    Event,
    Failure,
    Inspected,
    Limit,
    Losses,
    OnGpu,
    Process,
    Round,
    Source,
    Stacks,
    Stopped,
    Toggled,
    Traced,
)
from paceline.probe.stream import EFFECT
from paceline.sandbox.network import blocked
from paceline.storage.arrays import Floats, Rows
from paceline.storage.recording import crash_output, device_times, disturbances, event_log, layout, rows, trace_files
from paceline.storage.recording.hardware import read_hardware
from paceline.storage.recording.info import Gpu, RunInfo, Start, Status
from paceline.storage.recording.profile import Stack, read_samples
from paceline.storage.recording.step_table import public_steps
from paceline.storage.recording.timeline import Timeline

E = TypeVar("E", bound=Event)
_Columns = dict[str, Any]

_FROM_THE_START = rows.Since()
_LONG_STALL_FACTOR = 1000  # times the usual step. Sampling a very long run must not lose a stall this long
_OCCASIONAL_SHARE = 0.5  # evaluation in more of the steps than this is a part of the usual step


class Recording:
    """One process's view of a run: its steps, events, stack samples and hardware. Files are read on first use.

    The process is rank 0, or the one that trained most, unless `process` names another's folder. A rank's samples and
    elements are scaled up to those of its whole job, unless it is read `alone`. `since` skips the earlier steps.
    """

    def __init__(
        self, folder: Path, process: Path | None = None, *, alone: bool = False, since: rows.Since = _FROM_THE_START
    ) -> None:
        self.folder = folder
        self.info = files.read_json(folder / "run.json", RunInfo)
        self.long_stalls: list[float] = []  # in seconds; filled in by `steps`, and only where that is a sample
        self._alone = alone
        self._since = since
        self._process = process or layout.main_process(folder)
        self._node_folder = self._process.parent if self._process else folder
        self._decoded_events: dict[tuple[type, bool], list[Any]] = {}
        self._events_of_job: dict[type, list[Any]] = {}

        node_info = self.info
        if self._node_folder != folder:  # a further node has its own machine and clock
            node_info = files.read_json(self._node_folder / "run.json", RunInfo)
            self.info = replace(self.info, machine=node_info.machine, started=node_info.started, clock=node_info.clock)
        self.node_name = node_info.placement.node or node_info.machine.host

    # How the run ended

    @property
    def is_real(self) -> bool:
        """Whether this is the user's own training, which is measured less closely than a trial."""
        return self.info.start == Start.PYTHON

    @property
    def finished(self) -> bool:
        return self.info.status == Status.FINISHED

    @property
    def failed(self) -> bool:
        return self.info.status == Status.FAILED

    @property
    def cut_short(self) -> bool:
        """Whether the run ended before the script's own end."""
        return not self.finished or bool(self.events(Stopped))

    @property
    def cut_by_clock(self) -> bool:
        """Whether the run ended before it had made the steps asked of it."""
        return not self.finished or self.stopped_by == Limit.TIME

    @property
    def stopped_by(self) -> Limit | None:
        stops = self.events(Stopped)
        return stops[-1].reason if stops else None

    @property
    def is_damaged(self) -> bool:
        """Whether steps are missing, as after a full disk or a sudden exit."""
        if self._process is None or self.info.status == Status.RUNNING:
            return False
        if self.finished and len(self.steps) > 0 and not self.events(Ended) and not self.events(Failure):
            return True
        return rows.are_damaged(self._process)

    def has_failed(self, *instruments: str) -> bool:
        """Whether one of these instruments failed, or the step tracking that they all need."""
        return any(event.instrument in (STEPS, *instruments) for event in self.events(Failure))

    def stack(self) -> list[str]:
        """The frames of a run that crashed or hung, innermost first."""
        return crash_output.read_stack(self.folder)

    def failure_summary(self) -> str:
        """The line that best tells why the run failed."""
        return crash_output.summarize_failure(self.folder)

    def stderr_tail(self, lines: int = crash_output.STDERR_TAIL_LINES) -> str:
        return crash_output.read_stderr_tail(self.folder, lines)

    # Events

    def events(self, kind: type[E], *, workers: bool = False) -> list[E]:
        """List the events of one kind, with those of the loader workers if asked. Damaged ones are left out."""
        if (kind, workers) not in self._decoded_events:
            stored = list(self._stored_events.get(kind.kind, ()))
            if workers:
                stored += self._stored_worker_events.get(kind.kind, ())
            self._decoded_events[kind, workers] = event_log.decode(kind, stored)
        return self._decoded_events[kind, workers]

    @cached_property
    def _stored_events(self) -> event_log.EventsByKind:
        return event_log.read(self._process / "events.jsonl") if self._process else {}

    @cached_property
    def _stored_worker_events(self) -> event_log.EventsByKind:
        return event_log.read_of_rank(self._node_folder / "workers.jsonl", self.process.rank)

    @property
    def process(self) -> Process:
        """The latest description of the process. It is empty if the probe never started."""
        descriptions = self.events(Process)
        return descriptions[-1] if descriptions else Process()

    @cached_property
    def effects(self) -> list[Change]:
        """The settings that the training really used, each time that they changed."""
        return [Change(event).without("kind", "time") for event in self._stored_events.get(EFFECT, ())]

    @property
    def effect(self) -> Change:
        """The settings that the training really used at its end."""
        return self.effects[-1] if self.effects else NO_CHANGE

    @property
    def has_module(self) -> bool:
        """Whether the training calls an nn.Module that has weights."""
        return any(event.parameters and event.same_weights is None for event in self.events(Source))

    @property
    def gpu(self) -> Gpu | None:
        """The GPU that the run last trained on."""
        uuids = [event.uuid for event in self.events(OnGpu) if event.uuid]
        if not uuids:
            return None
        for gpu in self.info.machine.gpus:
            if str(gpu.uuid).endswith(uuids[-1]):
                return gpu
        return None

    # The ranks of a distributed job

    @cached_property
    def ranks(self) -> dict[int, Path]:
        """The folder of each rank. It is empty unless there are several."""
        if self.process.rank is None:
            return {}
        folders = layout.ranks_in(self.folder)
        return folders if len(folders) > 1 else {}

    def of_rank(self, rank: int, *, alone: bool = False) -> Recording:
        if self.ranks[rank] == self._process and alone == self._alone:
            return self
        return Recording(self.folder, self.ranks[rank], alone=alone, since=self._since)

    def events_of_all_ranks(self, kind: type[E]) -> list[E]:
        """List the events of one kind from every rank, and from their loader workers."""
        if not self.ranks:
            return self.events(kind, workers=True)
        if kind not in self._events_of_job:
            events = []
            for rank in self.ranks:
                events += self.of_rank(rank).events(kind, workers=True)
            self._events_of_job[kind] = events
        return self._events_of_job[kind]

    @property
    def waits(self) -> Rows:
        """The time that this rank spent in each collective, in each step."""
        return rows.read_waits(self._process)

    # Steps

    @cached_property
    def steps(self) -> pd.DataFrame:
        """The steps, indexed by their numbers. Of a very long run, this is a sample of windows."""
        one_in = math.ceil((rows.count_rows(self._process) - self._since.row) / rows.MAX_ROWS)
        if one_in <= 1:
            return next(self._pieces())
        samples = []
        for piece in self._pieces():
            seconds = piece["seconds"][~piece["first"] & ~(piece["evaluation"] > 0)]
            self.long_stalls += seconds[seconds > _LONG_STALL_FACTOR * seconds.median()].tolist()
            samples.append(rows.sample_windows(piece, 2 * one_in))
        steps = pd.concat(samples)
        # Stack samples that were taken in a gap fall to the step after it.
        steps["altered"] |= np.diff(steps.index, prepend=-1) > 1
        return steps

    @property
    def step_count(self) -> int:
        """The number of steps in the run, whether or not `steps` holds them all."""
        return int(self.steps.index[-1]) + 1 if len(self.steps) else 0

    @property
    def evaluates_occasionally(self) -> bool:
        """Whether evaluation is an interruption, and not a part of the usual step."""
        return bool((self.steps["evaluation"] > 0).mean() <= _OCCASIONAL_SHARE)

    @property
    def samples_are_guessed(self) -> bool:
        """Whether the samples are a guess that must not be compared: see `migrate.add_guessed_samples`."""
        return bool(self.steps["guessed"].any())

    def step_tables(self) -> Iterator[pd.DataFrame]:
        """Yield every step as users get them, a piece at a time."""
        has_every_step = len(self.steps) == self.step_count
        pieces = [self.steps] if has_every_step else self._pieces()
        for steps in pieces:
            yield public_steps(steps, self.info)

    @property
    def step_table(self) -> pd.DataFrame:
        return pd.concat(self.step_tables())

    def _pieces(self) -> Iterator[pd.DataFrame]:
        """Yield the steps from rows.bin, with the columns that the recording's other files add."""
        sources = {event.serial: event for event in self.events(Source)}
        numbering = _TrainingNumbering([event.time for event in self.events(Round) if event.number])
        for steps in rows.pieces(self._process, sources, self.events(Losses), self._since):
            # The table is built in one go: for a short run, adding columns one by one takes longer than reading it.
            columns = {name: column.to_numpy() for name, column in steps.items() if name not in ("source", "rows")}
            columns |= self._work_of_whole_job(columns)
            columns |= self._samples_from_batch_size(columns)
            ends = columns["end"]
            waited = disturbances.waiting_on_blocked_network(steps, self.blocked)
            inspected = disturbances.inspected_or_switched(ends, self.events(Inspected), self.events(Toggled))
            untimed = disturbances.lacking_device_time(steps, self.events(OnGpu))
            columns |= {
                "blocked": waited,
                "parameters": _parameter_counts(steps, sources),
                "overlapped": disturbances.beside_own_work(ends, self._hardware_samples),
                "altered": inspected | untimed | waited,
            }
            columns |= numbering.columns_for(steps)
            yield pd.DataFrame(columns, index=steps.index, copy=False)

    def _work_of_whole_job(self, columns: _Columns) -> _Columns:
        """Scale this rank's samples and elements up by its share of the job's."""
        if self._alone or not self.ranks or self._process is None:
            return {}
        own_work = rows.early_work(self._process)
        job_work = np.nansum([rows.early_work(process) for process in self.ranks.values()], axis=0)
        scaled = {}
        for name, own, total in zip(rows.WORK_COLUMNS, own_work, job_work, strict=True):
            if own > 0:
                scaled[name] = columns[name] * total / own
        return scaled

    def _samples_from_batch_size(self, columns: _Columns) -> _Columns:
        """Take the samples from the user's own `{batch_size}` placeholder, if nothing else counted them."""
        batch_size = self.info.settings.get("batch_size")
        if "batch_size" not in self.info.placeholders or not batch_size or not isinstance(batch_size, int):
            return {}
        uncounted = columns["guessed"] | np.isnan(columns["samples"])
        if not uncounted.all():
            return {}
        rank_count = 1 if self._alone else max(1, len(self.ranks))
        return {
            "samples": np.full(len(uncounted), float(batch_size) * rank_count),
            "guessed": np.zeros(len(uncounted), bool),
        }

    # The other files

    @cached_property
    def blocked(self) -> list[blocked.Attempt]:
        """The attempts to reach a service that the sandbox blocked, on all nodes, by this node's clock."""
        attempts = []
        for node_folder in (self.folder, *self.folder.glob(f"{layout.NODE_PREFIX}*")):
            node_attempts = blocked.read(node_folder)
            if not node_attempts:
                continue
            node_info = files.read_json(node_folder / "run.json", RunInfo)
            shift = node_info.started - node_info.clock - (self.info.started - self.info.clock)
            attempts += [replace(attempt, time=attempt.time + shift) for attempt in node_attempts]
        return attempts

    @property
    def marks(self) -> Rows:
        """The CUDA events that timed a training on a GPU: see `device_times`."""
        return device_times.read_marks(self._process)

    @cached_property
    def timeline(self) -> Timeline | None:
        """The trace of the steps that a trial put through torch.profiler."""
        if self._process is None:
            return None
        for event in self.events(Traced):
            with contextlib.suppress(UsageError):  # a damaged trace is only one measurement less
                return replace(trace_files.read(self._process / TRACE_FILE), statements=event.statements)
        return None

    @cached_property
    def hardware(self) -> pd.DataFrame:
        """The hardware samples. Each covers the time since the one before, and `step` is the step then under way."""
        positions = np.searchsorted(self.steps["end"], self._hardware_samples["time"])
        return self._hardware_samples.assign(step=np.r_[self.steps.index, self.step_count][positions])

    @cached_property
    def _hardware_samples(self) -> pd.DataFrame:
        return read_hardware(self._node_folder / "hardware.csv")

    @cached_property
    def profile(self) -> tuple[pd.DataFrame, list[Stack]]:
        """The stack samples, and the stacks that they refer to."""
        return read_samples(self.events(Stacks, workers=True), self.steps)


class _TrainingNumbering:
    """Numbers the trainings across a run's pieces. One begins with each new optimizer, and each round of `retrain`."""

    def __init__(self, round_starts: list[float]) -> None:
        self._round_starts = round_starts
        self._last_training = -1
        self._last_round = -1
        self._count = 0

    def columns_for(self, steps: pd.DataFrame) -> _Columns:
        """Number the next piece. `first` flags the first step of each training."""
        trainings = steps["training"].to_numpy()
        rounds = np.searchsorted(self._round_starts, steps["end"].to_numpy())
        is_first = np.diff(trainings, prepend=self._last_training) != 0
        is_first |= np.diff(rounds, prepend=self._last_round) != 0
        columns = {"training": self._count + is_first.cumsum() - 1, "round": rounds, "first": is_first}
        if len(steps):
            self._last_training = trainings[-1]
            self._last_round = rounds[-1]
            self._count += is_first.sum()
        return columns


def _parameter_counts(steps: pd.DataFrame, sources: Mapping[int, Source]) -> Floats:
    """For each step, the number of parameters of the optimizer or model that ended it."""
    serials, serial_of_step = np.unique(steps["source"].to_numpy(), return_inverse=True)
    counts = [sources[serial].parameters if serial in sources else math.nan for serial in serials.tolist()]
    return np.asarray(np.array(counts)[serial_of_step])
