"""Find the processes in a recording's folder.

Each process has a folder `process-*`. Each further node of a job has a recording of its own in a folder `node-N`.
"""

import contextlib
import json
from pathlib import Path

from paceline.probe.events import Process

NODE_PREFIX = "node-"
_KIND_WITHIN_BYTES = 40  # an event's line begins with its kind


def ranks_in(folder: Path) -> dict[int, Path]:
    """Map each rank to its process's folder. Of a rank that was restarted, the process that trained most is taken."""
    processes = {}
    for process in sorted(_processes(folder), key=_rows_bytes):
        rank = _process_event(process).get("rank")
        if isinstance(rank, int):
            processes[rank] = process
    return dict(sorted(processes.items()))


def is_of_a_job(folder: Path) -> bool:
    """Whether a process of the recording belongs to a group of several ranks."""
    return any((_process_event(process).get("ranks") or 1) > 1 for process in _processes(folder))


def main_process(folder: Path) -> Path | None:
    """Find the process that stands for the run: rank 0, or else the one that trained most."""
    processes = _processes(folder)
    if not processes:
        return None
    if len(processes) == 1:
        return processes[0]
    return max(processes, key=lambda process: (_process_event(process).get("rank") == 0, _rows_bytes(process)))


def _processes(folder: Path) -> list[Path]:
    return sorted([*folder.glob("process-*"), *folder.glob(f"{NODE_PREFIX}*/process-*")])


def _process_event(process: Path) -> dict[str, int | None]:
    """Read the first `process` event, without parsing the others. It is empty if it is missing or damaged."""
    marker = f'"kind":"{Process.kind}"'.encode()
    with contextlib.suppress(OSError, ValueError), (process / "events.jsonl").open("rb") as file:
        for line in file:
            if marker in line.replace(b" ", b"")[:_KIND_WITHIN_BYTES]:
                return dict(json.loads(line))
    return {}


def _rows_bytes(process: Path) -> int:
    path = process / "rows.bin"
    return path.stat().st_size if path.exists() else 0
