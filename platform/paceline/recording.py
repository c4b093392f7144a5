"""Read what a run left on disk. Whatever is whole opens, even if the run was killed mid-write."""

from __future__ import annotations

import io
import json
import os
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from paceline import files
from paceline.analysis.steps import DEVICE_TYPE, ROW_TYPE, Rows, assemble, on_device_clock
from paceline.probe.stream import PHASES

Event = dict[str, Any]
# Above this share of a core, Paceline's own work may have slowed the steps beside it.
_OVERLAP_CORES = 0.07


@dataclass(frozen=True)
class Line:
    """A line of the user's code, as it read when it ran."""

    file: str
    line: int
    function: str
    text: str

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.line}"


@dataclass(frozen=True)
class Stack:
    lines: tuple[Line, ...]  # the user's frames, outermost first
    call: str | None  # the library function that the innermost of them called
    leaf: str | None
    phase: int
    place: str  # main, thread or worker


def read_rows(process: Path, skip: int = 0) -> Rows:
    path = process / "rows.bin"
    count = path.stat().st_size // ROW_TYPE.itemsize - skip if path.exists() else 0
    if count <= 0:
        return np.empty(0, ROW_TYPE)
    rows = np.fromfile(path, ROW_TYPE, count, offset=skip * ROW_TYPE.itemsize)
    damaged = np.flatnonzero(~(rows["end"] > 0) | (rows["kind"] < 0) | (rows["kind"] > 2) | (rows["source"] < 0))
    return rows[: damaged[0]] if len(damaged) else rows


def _read_events(path: Path) -> dict[str, list[Event]]:
    events: dict[str, list[Event]] = defaultdict(list)
    if path.exists():
        with path.open("rb") as file:
            for line in file:
                try:
                    event = json.loads(line)
                    events[event["kind"]].append(event)
                except (ValueError, KeyError, TypeError):
                    continue  # cut short by a kill or a full disk
    return events


def public_steps(steps: pd.DataFrame, info: Event, first: int = 0) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "step": first + np.arange(len(steps)),
            "timestamp": info["started"] + steps["end"] - info["clock"],
            "step_ms": 1000 * steps["seconds"],
            "rate": steps["samples"] / steps["seconds"],
            "samples": steps["samples"],
            "loss": steps["loss"],
            **{f"{phase}_ms": 1000 * steps[phase] for phase in PHASES},
            **({"gpu_busy_ms": 1000 * steps["gpu_busy"]} if "gpu_busy" in steps else {}),
        }
    )


def main_process(folder: Path) -> Path | None:
    """The process that stands for the run: rank 0, or else the one that trained most."""

    def order(process: Path) -> tuple[bool, int]:
        rank = None
        if (process / "events.jsonl").exists():
            with (process / "events.jsonl").open("rb") as file:
                rank = next((b'"rank":0,' in line for line in file if b'"kind":"process"' in line), None)
        rows = process / "rows.bin"
        return bool(rank), rows.stat().st_size if rows.exists() else 0

    processes = sorted(folder.glob("process-*"))
    return max(processes, key=order) if len(processes) > 1 else next(iter(processes), None)


class Recording:
    def __init__(self, folder: Path, process: Path | None = None) -> None:
        self.folder = folder
        self.info = files.read_json(folder / "run.json")
        self._process = process or main_process(folder)

    @property
    def arm(self) -> str:
        return str(self.info["arm"])

    @property
    def labels(self) -> dict[str, Any]:
        return self.info["labels"]  # type: ignore[no-any-return]

    @property
    def finished(self) -> bool:
        return bool(self.info["status"] == "finished")

    @cached_property
    def _events(self) -> dict[str, list[Event]]:
        return _read_events(self._process / "events.jsonl") if self._process else {}

    @cached_property
    def _worker_events(self) -> dict[str, list[Event]]:
        return _read_events(self.folder / "workers.jsonl")

    def events(self, kind: str, *, workers: bool = False) -> list[Event]:
        return (self._worker_events if workers else self._events).get(kind, [])

    def last(self, kind: str) -> Event:
        """The fields of the latest event of a kind; empty if there was none."""
        latest = (self.events(kind) or [{}])[-1]
        return {key: value for key, value in latest.items() if key not in ("kind", "time")}

    @property
    def has_module(self) -> bool:
        """Whether the training calls an nn.Module that has weights."""
        return any(event["parameters"] and "same_weights" not in event for event in self.events("source"))

    @property
    def gpu(self) -> Event | None:
        """What NVML says of the GPU that it trained on."""
        uuid = next((event["uuid"] for event in reversed(self.events("gpu")) if event["uuid"]), None)
        known = self.info.get("machine", {}).get("gpus", [])
        return next((gpu for gpu in known if uuid and str(gpu["uuid"]).endswith(uuid)), None)

    def gpu_summary(self) -> dict[str, Any] | None:
        """None unless it trained on one."""
        if not self.events("gpu"):
            return None
        timed = self.steps.dropna(subset="gpu_busy") if "gpu_busy" in self.steps else self.steps[:0]
        busy = float(timed["gpu_busy"].sum() / timed["seconds"].sum()) if len(timed) else None
        reads = [reading for reading in self.gauges("host_sync") if reading["steps"]]
        count, steps = sum(site[1] for r in reads for site in r["sites"]), sum(r["steps"] for r in reads)
        memory = [reading["gpu"] for reading in self.gauges("memory_pressure") if "gpu" in reading]
        return {
            "name": (self.gpu or {}).get("name"),
            "busy_share": busy,
            "idle_share": None if busy is None else 1 - busy,
            "read_backs_per_step": count / steps if steps else None,
            **{name: memory[-1][name] if memory else None for name in ("allocated_bytes", "reserved_bytes", "retries")},
        }

    def ranks(self) -> dict[int, Recording]:
        everyone = (Recording(self.folder, process) for process in sorted(self.folder.glob("process-*")))
        return {rank: one for one in everyone if (rank := one.last("process").get("rank")) is not None}

    @cached_property
    def steps(self) -> pd.DataFrame:
        rows = read_rows(self._process) if self._process else np.empty(0, ROW_TYPE)
        for event in self.events("losses"):
            late = np.array(event["rows"])
            rows["loss"][late[late < len(rows)]] = np.array(event["values"])[late < len(rows)]
        sources = {event["serial"]: event for event in self.events("source")}
        device = self._process / "device.bin" if self._process else None
        busy = on_device_clock(rows, np.fromfile(device, DEVICE_TYPE)) if device and device.exists() else None
        steps = assemble(rows, sources)
        if busy is not None and len(steps):
            ends = steps["rows"].to_numpy()
            steps["gpu_busy"] = np.add.reduceat(busy[: ends[-1]], np.r_[0, ends[:-1]])
        steps["parameters"] = steps["source"].map({key: s["parameters"] for key, s in sources.items()})
        begun = [event["time"] for event in self.events("round") if event["number"]]
        steps["round"] = np.searchsorted(begun, steps["end"])
        new = (steps["training"].diff() != 0) | (steps["round"].diff() != 0)
        steps["training"] = new.cumsum() - 1
        steps["first"] = new
        steps["overlapped"] = self._overlapped(steps["end"].to_numpy())
        steps["altered"] = self._altered(steps["end"].to_numpy())
        return steps.drop(columns=["source", "rows"])

    @property
    def step_table(self) -> pd.DataFrame:
        """The steps as users get them: see docs/formats.md."""
        return public_steps(self.steps, self.info).join(
            self.steps[["training", "round", "overlapped"]].rename(columns={"round": "retraining"})
        )

    def _altered(self, ends: Rows) -> Rows:
        """Steps that were inspected, or taken with a switch flipped on inside the process."""
        altered = np.zeros(len(ends), bool)
        spans = [(event["start"], event["time"]) for event in self.events("inspected")]
        spans += [(event["begun"], event["time" if event["on"] else "start"]) for event in self.events("block")]
        for first, stop in np.searchsorted(ends, spans):
            altered[first:stop] = True
        return altered

    def gauges(self, cause: str, *, workers: bool = False) -> list[Event]:
        """A cause's readings; with `workers`, those of the loader workers too."""
        events = [*self.events("gauge"), *(self.events("gauge", workers=True) if workers else ())]
        return [event for event in events if event["cause"] == cause]

    def _overlapped(self, ends: Rows) -> Rows:
        hardware = self._hardware
        if hardware.empty:
            return np.zeros(len(ends), bool)
        busy = np.r_[hardware["paceline_cores"].to_numpy() > _OVERLAP_CORES, False]
        return busy[np.searchsorted(hardware["time"], ends)]  # type: ignore[no-any-return]

    @cached_property
    def _hardware(self) -> pd.DataFrame:
        path = self.folder / "hardware.csv"
        whole = path.read_bytes().rpartition(b"\n")[0] if path.exists() else b""
        if not whole.startswith(b"time,"):
            return pd.DataFrame({"time": np.empty(0)})
        table = pd.read_csv(io.BytesIO(whole), on_bad_lines="skip", encoding_errors="replace")
        return table.apply(pd.to_numeric, errors="coerce").astype(float).dropna(subset="time")

    @cached_property
    def hardware(self) -> pd.DataFrame:
        """Each sample covers the time since the one before; `step` is the step then under way."""
        return self._hardware.assign(step=np.searchsorted(self.steps["end"], self._hardware["time"]))

    @cached_property
    def profile(self) -> tuple[pd.DataFrame, list[Stack]]:
        """Stack samples (time, weight in seconds, index of the stack, step), and the stacks."""
        stacks: dict[Stack, int] = {}
        numbers: dict[tuple[int, int], int] = {}
        times, weights, indices = [], [], []
        for event in (*self.events("stacks"), *self.events("stacks", workers=True)):
            pid = event.get("pid", 0)
            for new in event["new"]:
                lines = tuple(Line(*line) for line in new["lines"])
                place = "worker" if pid else new["place"] or "main"
                stack = Stack(lines, new["call"], new["leaf"], new["phase"], place)
                numbers[pid, new["id"]] = stacks.setdefault(stack, len(stacks))
            flat = event["samples"]
            whole = len(flat) // 3 * 3
            times += flat[0:whole:3]
            weights += flat[1:whole:3]
            indices += [numbers.get((pid, number), -1) for number in flat[2::3]]
        samples = pd.DataFrame({"time": times, "weight": weights, "stack": indices}, dtype=float)
        samples["step"] = np.searchsorted(self.steps["end"], samples["time"])
        samples = samples[(samples["stack"] >= 0) & (samples["step"] < len(self.steps))]
        return samples.astype({"stack": int}), list(stacks)

    def damage(self) -> list[str]:
        """What a reader should know is missing."""
        notes = []
        rows = self._process / "rows.bin" if self._process else None
        if rows is not None and rows.exists() and self.info["status"] != "running":
            lost = rows.stat().st_size - len(read_rows(rows.parent)) * ROW_TYPE.itemsize
            if lost or (self.finished and len(self.steps) and not self.events("peak") and not self.events("failure")):
                notes.append(
                    f"The recording in {self.folder} is cut short or damaged, as by a full disk or a sudden exit; "
                    f"this covers its first {len(self.steps):,} steps."
                )
        return notes

    def stack(self) -> str:
        """Where a run that crashed or hung was, innermost call first."""
        path = self.folder / "stack.txt"
        threads = path.read_text(errors="replace").strip().split("\n\n") if path.exists() else []
        main = next((text for text in reversed(threads) if "most recent call first" in text), "")
        lines = [
            line for line in main.splitlines() if line.startswith("  File") and f"paceline{os.sep}probe" not in line
        ]
        return "\n".join(["Its stack, innermost first:", *lines[:12]]) if lines else ""

    def last_words(self) -> str:
        return (self.stack().splitlines()[1:] or self.stderr_tail().splitlines()[-1:] or [""])[0].strip()

    def stderr_tail(self, lines: int = 15) -> str:
        path = self.folder / "stderr.txt"
        text = path.read_text(errors="replace") if path.exists() else ""
        return "\n".join(line[:300] for line in text.strip().splitlines()[-lines:])
