"""Read what a run left on disk. Whatever is whole opens, even if the run was killed mid-write."""

from __future__ import annotations

import contextlib
import io
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from paceline.core import files, serial
from paceline.core.change import NO_CHANGE, Change
from paceline.core.errors import UsageError
from paceline.core.policy import POLICY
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
from paceline.probe.stream import EFFECT, GAUGE, PHASES
from paceline.sandbox.network import blocked
from paceline.storage.recording import device_times, layout, rows, trace_files
from paceline.storage.recording.info import Gpu, RunInfo, Start, Status
from paceline.storage.recording.profile import Stack, read_samples
from paceline.storage.recording.steps import Rows
from paceline.storage.recording.timeline import Timeline

E = TypeVar("E", bound=Event)
# Above this share of a core, Paceline's own work may have slowed the steps beside it.
_OVERLAP_CORES = 0.07
_WHOLE = rows.Since()
# A loader or a queue of uploads runs so far ahead of the step that will wait for it.
_STEPS_AHEAD = 32
_LONG_STALL = 1000  # times the usual step
_OURS = re.compile(r"paceline[/\\](core|sandbox|probe|settings|bootstrap)|\"<string>\", line 1 in <module>")
_EXCEPTION = re.compile(r"(\[rank\d+\]: ?)?[\w.]*(Error|Exception): ")
_PUBLIC_MARKS = {"training": "training", "round": "retraining", "overlapped": "overlapped", "detailed": "detailed"}


def _read_events(path: Path) -> dict[str, list[serial.Json]]:
    events: dict[str, list[serial.Json]] = defaultdict(list)
    if path.exists():
        with path.open("rb") as file:
            for line in file:
                with contextlib.suppress(ValueError, KeyError, TypeError):  # cut short by a kill or a full disk
                    event = json.loads(line)
                    events[event["cause" if event["kind"] == GAUGE else "kind"]].append(event)
    return events


@np.errstate(divide="ignore", invalid="ignore")
def public_steps(steps: pd.DataFrame, info: RunInfo, first: int = 0) -> pd.DataFrame:
    columns = {name: column.to_numpy() for name, column in steps.items()}
    return pd.DataFrame(
        {
            "step": first + steps.index,
            "timestamp": info.started + columns["done"] - info.clock,
            "step_ms": 1000 * columns["seconds"],
            "rate": columns["samples"] / columns["seconds"],
            "samples": columns["samples"],
            "loss": columns["loss"],
            **{f"{name}_ms": 1000 * columns[name] for name in (*PHASES, "gpu_busy") if name in columns},
            **{shown: columns[name] for name, shown in _PUBLIC_MARKS.items() if name in columns},
        },
        index=steps.index,
    )


class Recording:
    def __init__(
        self, folder: Path, process: Path | None = None, *, alone: bool = False, since: rows.Since = _WHOLE
    ) -> None:
        """A rank's samples and inputs are scaled up to those of its whole job, unless it is read `alone`."""
        self.folder, self._alone, self._since = folder, alone, since
        self.info = files.read_json(folder / "run.json", RunInfo)
        self.long_stalls: list[float] = []  # in seconds; counted only where the steps are sampled
        self._process = process or layout.main_process(folder)
        self._node = self._process.parent if self._process else folder
        self.node_name = self.info.placement.node or self.info.machine.host
        if self._node != folder:
            own = files.read_json(self._node / "run.json", RunInfo)
            self.info = replace(self.info, machine=own.machine, started=own.started, clock=own.clock)
            self.node_name = own.placement.node or own.machine.host
        self._typed: dict[tuple[type, bool | None], list[Any]] = {}

    @property
    def is_real(self) -> bool:
        """Whether it is the user's own training, which is looked at less closely than a trial."""
        return self.info.start == Start.PYTHON

    @property
    def finished(self) -> bool:
        return self.info.status == Status.FINISHED

    @property
    def failed(self) -> bool:
        return self.info.status == Status.FAILED

    @property
    def cut_short(self) -> bool:
        """Whether it ended before the script's own end."""
        return not self.finished or bool(self.events(Stopped))

    @property
    def cut_by_clock(self) -> bool:
        """Whether it ended before it had made the steps asked of it."""
        return not self.finished or self.stopped_by == Limit.TIME

    @property
    def evaluates_occasionally(self) -> bool:
        """If not, evaluation is a part of the usual step."""
        return bool((self.steps["evaluation"] > 0).mean() <= 0.5)

    @cached_property
    def _events(self) -> dict[str, list[serial.Json]]:
        return _read_events(self._process / "events.jsonl") if self._process else {}

    @cached_property
    def _worker_events(self) -> dict[str, list[serial.Json]]:
        events, own = _read_events(self._node / "workers.jsonl"), (None, self.process.rank)
        return {kind: [one for one in found if one.get("rank") in own] for kind, found in events.items()}

    def events(self, kind: type[E], *, workers: bool = False) -> list[E]:
        """With `workers`, those of the loader workers too. Damaged ones are left out."""
        if (kind, workers) not in self._typed:
            found = self._typed[kind, workers] = []
            for event in [
                *self._events.get(kind.kind, ()),
                *(self._worker_events.get(kind.kind, ()) if workers else ()),
            ]:
                with contextlib.suppress(TypeError, ValueError):
                    found.append(serial.decode(kind, event))
        return self._typed[kind, workers]

    @property
    def process(self) -> Process:
        return (self.events(Process) or [Process()])[-1]

    @property
    def stopped_by(self) -> Limit | None:
        return next((event.reason for event in reversed(self.events(Stopped))), None)

    @cached_property
    def effects(self) -> list[Change]:
        """The settings that the training really used, each time that they changed."""
        return [Change(event).without("kind", "time") for event in self._events.get(EFFECT, ())]

    @property
    def effect(self) -> Change:
        return (self.effects or [NO_CHANGE])[-1]

    def has_failed(self, *instruments: str) -> bool:
        return any(event.instrument in (STEPS, *instruments) for event in self.events(Failure))

    @property
    def samples_are_guessed(self) -> bool:
        """Release 76d0ad7 stored the first dimension of the model's input, where it knew no better."""
        return bool(self.steps["guessed"].any())

    @property
    def has_module(self) -> bool:
        """Whether the training calls an nn.Module that has weights."""
        return any(event.parameters and event.same_weights is None for event in self.events(Source))

    @property
    def gpu(self) -> Gpu | None:
        """The one that it trained on."""
        uuid = next((event.uuid for event in reversed(self.events(OnGpu)) if event.uuid), None)
        return next((gpu for gpu in self.info.machine.gpus if uuid and str(gpu.uuid).endswith(uuid)), None)

    @cached_property
    def timeline(self) -> Timeline | None:
        """Of the steps that a trial put through the profiler."""
        for event in self.events(Traced) if self._process else ():
            with contextlib.suppress(UsageError):  # a damaged trace is one measurement less
                return replace(trace_files.read(Path(self._process or "", TRACE_FILE)), statements=event.statements)
        return None

    @cached_property
    def ranks(self) -> dict[int, Path]:
        """The folder of each, if there are several."""
        found = layout.ranks_in(self.folder) if self.process.rank is not None else {}
        return found if len(found) > 1 else {}

    def of_rank(self, rank: int, *, alone: bool = False) -> Recording:
        same = self.ranks[rank] == self._process and alone == self._alone
        return self if same else Recording(self.folder, self.ranks[rank], alone=alone, since=self._since)

    def events_of_all_ranks(self, kind: type[E]) -> list[E]:
        """With those of their loader workers."""
        if not self.ranks:
            return self.events(kind, workers=True)
        if (kind, None) not in self._typed:
            self._typed[kind, None] = [e for rank in self.ranks for e in self.of_rank(rank).events(kind, workers=True)]
        return self._typed[kind, None]

    @property
    def waits(self) -> Rows:
        return rows.read_waits(self._process)

    def _for_whole_job(self, columns: dict[str, Rows]) -> dict[str, Rows]:
        if self._alone or not self.ranks or self._process is None:
            return {}
        own, *everyone = (rows.early_work(one) for one in (self._process, *self.ranks.values()))
        totals = np.nansum(everyone, axis=0)
        return {name: columns[name] * totals[at] / own[at] for at, name in enumerate(rows.WORK) if own[at] > 0}

    def _pieces(self) -> Iterator[pd.DataFrame]:
        sources = {event.serial: event for event in self.events(Source)}
        begun = [event.time for event in self.events(Round) if event.number]
        last, count = (-1, -1), 0
        for steps in rows.pieces(self._process, sources, self.events(Losses), self._since):
            ends, own = steps["end"].to_numpy(), steps["training"].to_numpy()
            rounds = np.searchsorted(begun, ends)
            new = (np.diff(own, prepend=last[0]) != 0) | (np.diff(rounds, prepend=last[1]) != 0)
            more = {"training": count + new.cumsum() - 1, "round": rounds, "first": new}
            if len(steps):
                last, count = (own[-1], rounds[-1]), count + new.sum()
            # Built in one go: for a short run, adding columns one by one takes longer than reading it.
            columns = {name: column.to_numpy() for name, column in steps.items() if name not in ("source", "rows")}
            columns |= self._for_whole_job(columns)
            serials, which = np.unique(steps["source"].to_numpy(), return_inverse=True)
            sizes = np.array([sources[one].parameters if one in sources else math.nan for one in serials.tolist()])
            if "batch_size" in self.info.placeholders and (size := self.info.settings.get("batch_size")):
                unknown = columns["guessed"] | np.isnan(columns["samples"])  # the user's own flag tells
                if unknown.all() and isinstance(size, int):
                    copies = 1 if self._alone else len(self.ranks) or 1
                    columns |= {"samples": np.full(len(steps), float(size) * copies), "guessed": ~unknown}
            waited = self._waited_on_blocked(steps)
            columns |= {
                "blocked": waited,
                "parameters": sizes[which],
                "overlapped": self._overlapped(ends),
                "altered": self._altered(ends) | self._lacks_device_time(steps) | waited,
            }
            yield pd.DataFrame(columns | more, index=steps.index, copy=False)

    @cached_property
    def steps(self) -> pd.DataFrame:
        """Indexed by their numbers. Of a very long run, a sample of stretches."""
        one_in = math.ceil((rows.count_rows(self._process) - self._since.row) / rows.MOST_ROWS)
        if one_in <= 1:
            return next(self._pieces())
        kept = []
        for piece in self._pieces():
            seconds = piece["seconds"][~piece["first"] & ~(piece["evaluation"] > 0)]
            self.long_stalls += seconds[seconds > _LONG_STALL * seconds.median()].tolist()
            kept.append(rows.thinned(piece, 2 * one_in))
        steps = pd.concat(kept)
        # Samples that were taken in a gap fall to the step after it.
        steps["altered"] |= np.diff(steps.index, prepend=-1) > 1
        return steps

    @property
    def step_count(self) -> int:
        return int(self.steps.index[-1]) + 1 if len(self.steps) else 0

    def step_tables(self) -> Iterator[pd.DataFrame]:
        """Every step as users get them, a piece at a time: see docs/formats.md."""
        for steps in [self.steps] if len(self.steps) == self.step_count else self._pieces():
            yield public_steps(steps, self.info)

    @property
    def step_table(self) -> pd.DataFrame:
        return pd.concat(self.step_tables())

    def _altered(self, ends: Rows) -> Rows:
        """Steps that were inspected, or taken with a setting toggled on inside the process."""
        altered = np.zeros(len(ends), bool)
        spans = [(event.start, event.time) for event in self.events(Inspected)]
        spans += [(event.begun, event.time if event.on else event.start) for event in self.events(Toggled)]
        for first, stop in np.searchsorted(ends, spans):
            altered[first:stop] = True
        return altered

    @cached_property
    def blocked(self) -> list[blocked.Attempt]:
        """Its attempts to reach a service. Those of a job's other nodes are put on this node's clock."""
        attempts = []
        for node in (self.folder, *self.folder.glob(f"{layout.NODE_PREFIX}*")):
            if found := blocked.read(node):
                theirs = files.read_json(node / "run.json", RunInfo)
                shift = theirs.started - theirs.clock - (self.info.started - self.info.clock)
                attempts += [replace(attempt, time=attempt.time + shift) for attempt in found]
        return attempts

    def _waited_on_blocked(self, steps: pd.DataFrame) -> Rows:
        """Steps with a blocked attempt, and the stalls soon after one."""
        waited = np.zeros(len(steps), bool)
        if not self.blocked or steps.empty:
            return waited
        seconds, times = steps["seconds"].to_numpy(), np.array([attempt.time for attempt in self.blocked])
        at = np.unique(np.searchsorted(steps["end"], np.r_[times, times + blocked.RESOLUTION_SECONDS]))
        waited[at[at < len(steps)]] = True
        in_training = waited & (steps.index > 0)  # the first step holds the set-up
        recent = np.convolve(in_training, np.ones(_STEPS_AHEAD))[: len(steps)] > 0
        return np.asarray(waited | (recent & (seconds > POLICY.stall * np.median(seconds))))

    def _lacks_device_time(self, steps: pd.DataFrame) -> Rows:
        """Steps on a GPU that have only the host's time, such as the last before a kill. That tells nothing."""
        moves = self.events(OnGpu)
        if "device_timed" not in steps or not moves:
            return np.zeros(len(steps), bool)
        on_gpu = [False, True, *(move.index is not None or move.uuid is not None for move in moves[1:])]
        latest_move = np.searchsorted([move.time for move in moves], steps["end"])
        return np.asarray(np.array(on_gpu)[latest_move] & ~steps["device_timed"].to_numpy())

    @property
    def marks(self) -> Rows:
        """Of a training on a GPU: see `device_times`."""
        return device_times.read_marks(self._process)

    def _overlapped(self, ends: Rows) -> Rows:
        hardware = self._hardware
        if hardware.empty:
            return np.zeros(len(ends), bool)
        busy = np.r_[hardware["paceline_cores"].to_numpy() > _OVERLAP_CORES, False]
        return busy[np.searchsorted(hardware["time"], ends)]  # type: ignore[no-any-return]

    @cached_property
    def _hardware(self) -> pd.DataFrame:
        path = self._node / "hardware.csv"
        whole = path.read_bytes().rpartition(b"\n")[0] if path.exists() else b""
        if not whole.startswith(b"time,"):
            return pd.DataFrame({"time": np.empty(0)})
        table = pd.read_csv(io.BytesIO(whole), on_bad_lines="skip", encoding_errors="replace")
        try:
            values = table.to_numpy(float)
        except ValueError:  # a damaged line
            values = table.apply(pd.to_numeric, errors="coerce").to_numpy(float)
        return pd.DataFrame(values[~np.isnan(values[:, 0])], columns=table.columns)

    @cached_property
    def hardware(self) -> pd.DataFrame:
        """Each sample covers the time since the one before; `step` is the step then under way."""
        at = np.searchsorted(self.steps["end"], self._hardware["time"])
        return self._hardware.assign(step=np.r_[self.steps.index, self.step_count][at])

    @cached_property
    def profile(self) -> tuple[pd.DataFrame, list[Stack]]:
        return read_samples(self.events(Stacks, workers=True), self.steps)

    @property
    def is_damaged(self) -> bool:
        """Whether steps are missing, as after a full disk or a sudden exit."""
        if self._process is None or self.info.status == Status.RUNNING:
            return False
        unfinished = self.finished and len(self.steps) > 0 and not self.events(Ended) and not self.events(Failure)
        return unfinished or rows.are_damaged(self._process)

    def stack(self) -> list[str]:
        """Where a run that crashed or hung was, innermost call first."""
        path = self.folder / "stack.txt"
        threads = path.read_text(errors="replace").strip().split("\n\n") if path.exists() else []
        main = next((text for text in reversed(threads) if "most recent call first" in text), "")
        return [line for line in main.splitlines() if line.startswith("  File") and not _OURS.search(line)][:12]

    def last_words(self) -> str:
        """The exception, if there is one: CUDA follows its errors with lines of advice."""
        lines = self.stderr_tail().splitlines()
        return (self.stack() or list(filter(_EXCEPTION.match, lines))[-1:] or lines[-1:] or [""])[0].strip()

    def stderr_tail(self, lines: int = 15) -> str:
        path = self.folder / "stderr.txt"
        text = path.read_text(errors="replace") if path.exists() else ""
        return "\n".join(line[:300] for line in text.strip().splitlines()[-lines:])
