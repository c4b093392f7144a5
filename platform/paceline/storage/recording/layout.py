"""Which processes a recording holds. A job's further nodes each have a recording of their own inside it."""

import contextlib
import json
from pathlib import Path

from paceline.probe.events import Process

NODE_PREFIX = "node-"


def _introduction(process: Path) -> dict[str, int | None]:
    with contextlib.suppress(OSError, ValueError), (process / "events.jsonl").open("rb") as file:
        mark = f'"kind":"{Process.kind}"'.encode()
        return next((json.loads(line) for line in file if mark in line.replace(b" ", b"")[:40]), {})
    return {}


def _size(process: Path) -> int:
    return path.stat().st_size if (path := process / "rows.bin").exists() else 0


def _processes(folder: Path) -> list[Path]:
    return sorted([*folder.glob("process-*"), *folder.glob(f"{NODE_PREFIX}*/process-*")])


def ranks_in(folder: Path) -> dict[int, Path]:
    """Of a rank that was restarted, the life in which it trained most."""
    found = {_introduction(one).get("rank"): one for one in sorted(_processes(folder), key=_size)}
    return dict(sorted((rank, one) for rank, one in found.items() if isinstance(rank, int)))


def is_of_a_job(folder: Path) -> bool:
    return any((_introduction(one).get("ranks") or 1) > 1 for one in _processes(folder))


def main_process(folder: Path) -> Path | None:
    """The process that stands for the run: rank 0, or else the one that trained most."""
    processes = _processes(folder)
    if len(processes) < 2:
        return next(iter(processes), None)
    return max(processes, key=lambda one: (_introduction(one).get("rank") == 0, _size(one)))
