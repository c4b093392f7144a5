"""What `attach` saw, in words and as JSON."""

import os
import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass

from paceline.analysis.names import Kind
from paceline.analysis.outside import Trainer
from paceline.analysis.outside_stacks import Doing, Share
from paceline.commands.attach.findings import Lead, Sighting
from paceline.commands.attach.processes import Candidate, Started
from paceline.core.policy import POLICY
from paceline.core.redaction import MARK
from paceline.core.serial import Json
from paceline.core.units import duration, number, size
from paceline.report import plain
from paceline.report.words import counted, cut, listed, printable, table

_MOST_ROWS, _LEAST_SHARE, _UNSEEN_SHARE = 8, 0.03, 0.35
_DOING = {
    Doing.BACKWARD: "the backward pass",
    Doing.UPDATE: "the optimizer's update",
    Doing.COLLECTIVE: "collectives",
    Doing.FRAMEWORK: "library code, with no line of yours",
    Doing.EVALUATION: "evaluation",
    Doing.LOADING: "making batches",
    Doing.AWAITING_WORKERS: "waiting for loader workers",
    Doing.IN_WORKER: "in a loader worker",
    Doing.AWAITING_THREAD: "waiting for another thread",
    Doing.IN_THREAD: "in a thread that the training waits for",
    Doing.LOOPS: "in nested Python loops",
    Doing.AWAITING_GPU: "waiting for the GPU",
}
_UNSEEN = (Doing.BACKWARD, Doing.UPDATE, Doing.COLLECTIVE, Doing.AWAITING_GPU)
_FIX = {
    "data_loading": "Do less for each sample, or try another number of workers.",
    "side_work": "Do it less often.",
    "blocking_call": "Do it less often, or in another process.",
    "tiny_operations": "Vectorise the loops.",
    "costly_line": "Do it once, or in bulk.",
    "straggler": "Look at what that rank does and the others do not.",
    "thread_oversubscription": "Use fewer threads: torch.set_num_threads, OMP_NUM_THREADS or OPENBLAS_NUM_THREADS.",
    "cpu_contention": "Give it cores of its own, or fewer workers.",
    "memory_pressure": "Keep less in memory.",
    "gpu_throttling": "Look at the card's cooling and power supply.",
}
_OUTSIDE = (
    *("cpu_cores", "allowed_cpus", "quota_cores", "threads", "run_queue_cores", "steal_cores", "throttled_cores"),
    *("rss_bytes", "swap_bytes", "available_bytes", "major_faults_per_s", "disk_wait_share", "disk_read_bytes_per_s"),
    *("disk_write_bytes_per_s", "cpu_mhz", "cpu_temperature_c"),
)
_OF_A_GPU = ("utilization_percent", "memory_bytes", "clock_mhz", "power_watts", "temperature_c", "throttle_reasons")


def _detail(row: Share) -> str:
    return ", ".join([*([_DOING[row.doing]] if row.doing else []), *([f"called from {row.caller}"] * bool(row.caller))])


def _account(trainer: Trainer | None) -> list[Json]:
    return [
        {"where": plain.place(row.where), "kind": row.kind, "ms": None, "share": row.share, "detail": _detail(row)}
        for row in (trainer.rows if trainer else ())
    ]


def _table(trainer: Trainer) -> list[str]:
    shown = [row for row in trainer.rows[:_MOST_ROWS] if row.share >= _LEAST_SHARE]
    cells = [
        [
            f"{row.share:.0%}",
            row.kind,
            str(row.where or "-"),
            cut(row.where.text, 52) if row.where else "",
            _detail(row),
        ]
        for row in shown
    ]
    if (rest := 1 - sum(row.share for row in shown)) >= 0.005:
        cells.append([f"{rest:.0%}", "", "", f"the other {counted(len(trainer.rows) - len(shown), 'row')}", ""])
    return plain.aligned(cells, 1)


@dataclass(frozen=True)
class Attached:
    seen: Sighting
    started: Started

    def _level(self, name: str) -> float | None:
        return self.seen.snapshot.hardware.get(name)

    def _and_more(self, row: Share) -> str:
        """A finding's share is that of a whole call, which can be more than its line's row in the table."""
        rows = self.seen.shown.rows if self.seen.shown else ()
        return " and the other lines of that call" * any(one == row and row.share - one.share >= 0.01 for one in rows)

    def _evidence(self, lead: Lead) -> str:
        seen, waits = self.seen, f"it waits for {number(self._level('run_queue_cores') or 0)} cores on average"
        waits += ". This statement may compute in NumPy's own pool, beside torch's" * bool(lead.rival)
        if lead.row is None:
            return {
                "straggler": f"Rank {lead.rank} spends far less time than the others in backward and collectives.",
                "blocking_call": "Another thread is busy here while the training's stands, as if for the GIL.",
                "thread_oversubscription": f"{seen.busy_threads} threads share {seen.cores or 0:g} cores: {waits}.",
                "cpu_contention": "It does not get the cores that it asks for: see the figures above.",
                "memory_pressure": f"It has {size(self._level('swap_bytes') or 0)} in swap, and is paging.",
                "gpu_throttling": "A GPU of this machine has lowered its clock, for heat or for power.",
            }[lead.cause]
        text = f"{lead.row.share:.0%} of the time is in this line{self._and_more(lead.row)}"
        text += f": {detail}." if (detail := _detail(lead.row)) else "."
        text += "" if lead.rank is None else f" The other ranks wait for rank {lead.rank}."
        if lead.row.doing == Doing.AWAITING_WORKERS and seen.shown and seen.shown.workers_busy is not None:
            text += f" Its workers are busy {seen.shown.workers_busy:.0%} of the time."
        if lead.may_pass:
            text += " That was one stretch or a few, so it may be a passing phase: look for longer, with --seconds."
        return text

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
        for row, rank in ((one.row, one.rank) for one in seen.leads if one.located and one.row):
            on_rank = "" if rank is None else f" on rank {rank}"
            return f"{name} spends {row.share:.0%} of its time at {row.where}{self._and_more(row)}{on_rank}."
        for lead in (one for one in seen.leads if one.where):
            return f"{name}: {lead.where} is suspected, but that cannot be told for sure from outside."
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
            parts = listed([f"{_DOING[doing]} ({share:.0%})" for doing, share in unseen if share >= 0.05])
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
            shares = (f"rank {one.rank} {one.share_of(Doing.BACKWARD, Doing.COLLECTIVE):.0%}" for one in seen.ranks)
            lines += ["", *plain.wrapped(f"In backward passes and collectives: {', '.join(shares)}.")]
        lines += ["", *self._outside()]
        for lead in seen.leads:
            where = lead.where
            title = f"{where}  {cut(where.text, 70)}" if where else lead.cause.replace("_", " ")
            lines += ["", f"{'LOCATED' if lead.located else 'SUSPECTED':11}{title}"]
            lines += plain.wrapped(f"{self._evidence(lead)} Not tested: {_FIX[lead.cause]}", " " * 11)
        lines += [line for note in self.notes for line in ("", *plain.wrapped(note))]
        if self.started.words is not None:
            lines += ["", "To prove it, or to get a patch. Both rerun the script, and would compete with it here:"]
            lines += [f"  {self.command('diagnose')}", f"  {self.command('fix')}"]
        return printable("\n".join(lines))

    def to_dict(self) -> Json:
        seen = self.seen
        findings = [
            {
                "cause": lead.cause,
                "status": "located" if lead.located else "suspected",
                "where": plain.place(lead.where),
                "evidence": self._evidence(lead),
                "fix": _FIX[lead.cause],
                "lost_share": lead.row and lead.row.share,
                "ceiling": lead.row and 1 / (1 - min(lead.row.share, 0.99)),
                "rank": lead.rank,
                "speedup": None,
            }
            for lead in seen.leads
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
    found: Sequence[Candidate]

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
