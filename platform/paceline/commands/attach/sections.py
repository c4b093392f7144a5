"""What `attach` saw, in words and as JSON."""

import os
import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass

from paceline.analysis.kinds import Kind, StackActivity
from paceline.analysis.outside import TrainingProcess
from paceline.commands.attach.findings import ACTIVITIES, Observation, and_other_lines, costly_rows, detail_of
from paceline.commands.attach.processes import RunningTraining, StartCommand
from paceline.core.policy import POLICY
from paceline.core.redaction import MARK
from paceline.core.serial import Json
from paceline.core.units import duration
from paceline.report import plain
from paceline.report.words import counted, cut, listed, printable, table

_MOST_ROWS, _LEAST_SHARE, _UNSEEN_SHARE = 8, 0.03, 0.35
_UNSEEN = (StackActivity.BACKWARD, StackActivity.UPDATE, StackActivity.COLLECTIVE, StackActivity.AWAITING_GPU)
_OUTSIDE = (
    *("cpu_cores", "allowed_cpus", "quota_cores", "threads", "run_queue_cores", "steal_cores", "throttled_cores"),
    *("rss_bytes", "swap_bytes", "available_bytes", "major_faults_per_s", "disk_wait_share", "disk_read_bytes_per_s"),
    *("disk_write_bytes_per_s", "cpu_mhz", "cpu_temperature_c"),
)
_OF_A_GPU = ("utilization_percent", "memory_bytes", "clock_mhz", "power_watts", "temperature_c", "throttle_reasons")


def _account(trainer: TrainingProcess | None) -> list[Json]:
    return [
        {"where": plain.place(row.where), "kind": row.kind, "ms": None, "share": row.share, "detail": detail_of(row)}
        for row in (trainer.rows if trainer else ())
    ]


def _table(trainer: TrainingProcess) -> list[str]:
    shown = [row for row in trainer.rows[:_MOST_ROWS] if row.share >= _LEAST_SHARE]
    cells = [
        [
            f"{row.share:.0%}",
            row.kind,
            str(row.where or "-"),
            cut(row.where.text, 52) if row.where else "",
            detail_of(row),
        ]
        for row in shown
    ]
    if (rest := 1 - sum(row.share for row in shown)) >= 0.005:
        cells.append([f"{rest:.0%}", "", "", f"the other {counted(len(trainer.rows) - len(shown), 'row')}", ""])
    return plain.aligned(cells, 1)


@dataclass(frozen=True)
class Attached:
    seen: Observation
    started: StartCommand

    def _level(self, name: str) -> float | None:
        return self.seen.snapshot.hardware.get(name)

    @property
    def verdict(self) -> str:
        seen, name, snapshot = self.seen, self.started.name, self.seen.snapshot
        if any(one.stopped for one in snapshot.processes):
            return f"{name} is stopped, as by Ctrl+Z or a debugger."
        if seen.shown is None:
            why = "It ended" if snapshot.ended else "Its stacks cannot be read" if snapshot.blind else "Too few samples"
            return f"{name}: no account. {why}."
        if not seen.shown.trains:
            top = seen.shown.rows[0]
            busy = f" It spent {top.share:.0%} of them at {top.where}." if top.where else ""
            return f"{name} was not seen in a backward pass or an update in these {duration(snapshot.seconds)}.{busy}"
        located = [(finding.where, finding.hypothesis.share) for finding in seen.findings if finding.is_measured]
        for row in costly_rows(seen):
            if (row.where, row.share) in located:
                on_rank = "" if seen.straggling_rank is None else f" on rank {seen.straggling_rank}"
                return f"{name} spends {row.share:.0%} of its time at {row.where}{and_other_lines(row, seen)}{on_rank}."
        for finding in seen.findings:
            if finding.where:
                return f"{name}: {finding.where} is suspected, but that cannot be told for sure from outside."
        if (gpu_busy := snapshot.gpu_busy_bounds[0]) >= POLICY.dominant_share:
            return f"{name}: no line can be blamed from outside. The GPU works {gpu_busy:.0%} of the time."
        model = sum(row.share for row in seen.shown.rows if row.kind == Kind.MODEL)
        return (
            f"{name}: no line can be blamed from outside. The model's passes and update take {model:.0%} of the time."
        )

    def command(self, name: str) -> str | None:
        started = self.started
        if started.words is None:
            return None
        python = ["--python", started.python] if started.python else []
        variables = "".join(f"{key}={shlex.quote(value)} " for key, value in sorted(started.variables.items()))
        moves = f"cd {shlex.quote(started.folder)} && " if started.folder not in (None, os.getcwd()) else ""
        return moves + variables + shlex.join(["paceline", name, *python, *started.words])

    @property
    def notes(self) -> list[str]:
        snapshot, shown = self.seen.snapshot, self.seen.shown
        found = [snapshot.blind] if snapshot.blind else []
        unseen = [(doing, shown.share_of(doing)) for doing in _UNSEEN] if shown else []
        if sum(share for _, share in unseen) >= _UNSEEN_SHARE:
            parts = listed([f"{ACTIVITIES[doing]} ({share:.0%})" for doing, share in unseen if share >= 0.05])
            found.append(
                f"Where the time for {parts} comes from cannot be seen from outside, so nothing is blamed for it. "
                "`diagnose` traces it to its statements."
            )
        if snapshot.on_gpu:
            found.append("These are the host's shares. Any line may be waiting for kernels that others have launched.")
        files = {row.where.file for row in shown.rows if row.where} if shown else set()
        edited = [one for one in files if _changed_at(snapshot.root + one) > snapshot.started + 2]
        found += [f"{one} has changed since the training began, so its lines may have moved." for one in sorted(edited)]
        found += ["It ended while it was being looked at."] * (snapshot.ended and shown is not None)
        found += [f"{snapshot.left_out} more of its processes were not sampled."] * bool(snapshot.left_out)
        if self.started.words is None:
            found.append("It runs no script that could be rerun. From Python, `paceline.diagnose` takes a function.")
        elif self.started.folder is None:
            found.append("Its folder cannot be read: run the commands where you started it.")
        if MARK in str(self.command("fix")):
            found.append(f"Give your own secrets in place of {MARK}.")
        return found

    def _gpus(self) -> list[Json]:
        return [
            {"index": one.index, "name": one.name, "max_clock_mhz": one.max_clock_mhz}
            | {name: self._level(f"gpu_{one.index}_{name}") for name in _OF_A_GPU}
            for one in self.seen.snapshot.machine.gpus
        ]

    def _outside(self) -> list[str]:
        def said(*parts: tuple[str, float | None]) -> str:
            return ", ".join(form.format(value) for form, value in parts if value is not None) or "not measured"

        level, sizes = self._level, ("rss_bytes", "swap_bytes", "disk_read_bytes_per_s", "disk_write_bytes_per_s")
        used, swap, read, written = (None if (one := level(name)) is None else one / 2**20 for name in sizes)
        cores = [("uses {:.1f}", level("cpu_cores")), ("may use {:g}", level("allowed_cpus"))]
        cores += [("quota {:g}", level("quota_cores")), ("waits for {:.2f}", level("run_queue_cores"))]
        cores += [("stolen {:.2f}", level("steal_cores")), ("throttled {:.2f}", level("throttled_cores"))]
        rows = [
            ["Cores", said(*cores)],
            ["Threads", said(("{:g} busy", self.seen.busy_threads), ("{:.0f} in all", level("threads")))],
            ["Memory", said(("{:,.0f} MB", used), ("{:,.0f} MB in swap", swap))],
            [
                "Disk",
                said(
                    ("waits {:.0%} of the time", level("disk_wait_share")),
                    ("reads {:.1f} MB/s", read),
                    ("writes {:.1f} MB/s", written),
                ),
            ],
        ]
        for gpu in self._gpus():
            use = [("{:.0f}% in use", gpu["utilization_percent"]), ("at {:.0f} MHz", gpu["clock_mhz"])]
            use += [("of {:.0f} at most", gpu["max_clock_mhz"]), ("{:.0f} C", gpu["temperature_c"])]
            rows.append([f"GPU {gpu['index']}", said(*use)])
        return ["  " + line for line in table(rows)]

    def __str__(self) -> str:
        seen, lines = self.seen, plain.wrapped(self.verdict)
        if (shown := seen.shown) is not None:
            whose = f"rank {shown.rank}, " * (len(seen.ranks) > 1) + f"process {shown.pid}"
            lines += [
                f"{shown.samples:,} samples in {duration(seen.snapshot.seconds)}, of {whose}.",
                "",
                *_table(shown),
            ]
        if len(seen.ranks) > 1:
            shares = (
                f"rank {one.rank} {one.share_of(StackActivity.BACKWARD, StackActivity.COLLECTIVE):.0%}"
                for one in seen.ranks
            )
            lines += ["", *plain.wrapped(f"In backward passes and collectives: {', '.join(shares)}.")]
        lines += ["", *self._outside()]
        for finding in seen.findings:
            where = finding.where
            title = f"{where}  {cut(where.text, 70)}" if where else finding.cause.replace("_", " ")
            lines += ["", f"{finding.status.upper():11}{title}"]
            lines += plain.wrapped(f"{finding.hypothesis.summary} Not tested: {finding.fix}", " " * 11)
        lines += [line for note in self.notes for line in ("", *plain.wrapped(note))]
        if self.started.words is not None:
            lines += ["", "To prove it, or to get a patch. Both rerun the script, and would compete with it here:"]
            lines += [f"  {self.command('diagnose')}", f"  {self.command('fix')}"]
        return printable("\n".join(lines))

    def to_dict(self) -> Json:
        seen = self.seen
        findings = [
            {
                "cause": finding.cause,
                "status": finding.status.value,
                "where": plain.place(finding.where),
                "evidence": finding.hypothesis.summary,
                "fix": finding.fix,
                "lost_share": finding.lost_share,
                "ceiling": finding.ceiling,
                "rank": finding.hypothesis.rank,
                "speedup": None,
            }
            for finding in seen.findings
        ]
        ranks = [{"rank": one.rank, "pid": one.pid, "account": _account(one)} for one in seen.ranks]
        return plain.rounded(
            {"schema": plain.SCHEMA, "command": "attach", "workload": self.started.name, "verdict": self.verdict}
            | {"pid": seen.snapshot.pid, "seconds": seen.snapshot.seconds, "samples": seen.shown and seen.shown.samples}
            | dict.fromkeys(("steps", "step_ms", "rate", "shape"))
            | {"account": _account(seen.shown), "findings": findings, "ranks": ranks if len(ranks) > 1 else []}
            | {"straggler": seen.straggler and seen.straggler.rank}
            | {"workers_busy_share": seen.shown and seen.shown.workers_busy, "gpus": self._gpus()}
            | {"outside": {name: self._level(name) for name in _OUTSIDE} | {"busy_threads": seen.busy_threads}}
            | {"diagnose_with": self.command("diagnose"), "fix_with": self.command("fix"), "notes": self.notes}
        )

    def to_markdown(self) -> str:
        return plain.fenced(str(self))

    def save_json(self, path: str | os.PathLike[str]) -> None:
        plain.save(self.to_dict(), path, "")


def _changed_at(path: str) -> float:
    return os.path.getmtime(path) if os.path.exists(path) else 0.0


@dataclass(frozen=True)
class Candidates:
    found: Sequence[RunningTraining]

    def __str__(self) -> str:
        if not self.found:
            return "You have no process on this machine that has loaded PyTorch."
        rows = [
            [
                str(one.pid),
                *map(duration, (time.time() - one.started, one.cpu_seconds)),
                str(one.processes),
                cut(one.command, 200),
            ]
            for one in self.found
        ]
        lines = table([["PID", "AGE", "CPU", "PROCESSES", "COMMAND"], *rows])
        return printable("\n".join([*lines, "", f"Look at one with: paceline attach {self.found[0].pid}"]))

    def to_markdown(self) -> str:
        return plain.fenced(str(self))

    def save_json(self, path: str | os.PathLike[str]) -> None:
        plain.save(plain.rounded({"schema": plain.SCHEMA, "command": "attach", "processes": self.found}), path, "")
