"""The `paceline run` on each node of one job finds the same study in the home that they share."""

import hashlib
import os
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout

from paceline.core import files
from paceline.core.errors import PacelineError
from paceline.core.workload import sources
from paceline.core.workload.program import Program
from paceline.storage.study import Study

_LOCK_SECONDS = 20
_STARTING_SECONDS = 10  # until the first node's watcher holds the study
_JOINS_A_GROUP = re.compile(rb"distributed|lightning|accelerate|deepspeed|transformers")


@dataclass(frozen=True)
class Meeting:
    key: str
    expected: int


@dataclass(frozen=True)
class _Roll:
    study: str
    members: int = 1


def _count(text: str | None) -> int:
    return int(text) if text and text.isdecimal() else 1


def meeting_of(program: Program, environment: Mapping[str, str]) -> Meeting | None:
    """None unless other commands record the rest of this job. The first node's address is spelt unlike on each."""
    marks = [environment.get(name) for name in ("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT")]
    if (launch := program.launch) is not None:
        expected = max(launch.nodes, _count((launch.value("nnodes") or "").partition(":")[2]))
        marks[1] = None  # each node may be a step of its own
        marks += [launch.value(name) for name in ("rdzv_id", "master_port", "main_process_port")]
        marks.append(str(re.findall(r":\d+$", launch.value("rdzv_endpoint") or "")))
    elif "RANK" in environment:  # it is a rank itself
        expected = _count(environment.get("WORLD_SIZE"))
        marks += [
            environment.get(name) for name in ("TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_PORT")
        ]
    else:  # the tasks of a Slurm step may as well be separate trainings
        expected = _count(environment.get("SLURM_STEP_NUM_TASKS"))
        together = expected > 1 and any(_JOINS_A_GROUP.search(one.read_bytes()) for one in sources.own_code(program))
        expected = expected if together else 1
    if expected < 2:
        return None
    key = hashlib.sha256(repr((program.name, program.describe().args, expected, marks)).encode()).hexdigest()[:16]
    return Meeting(key, expected)


def gather(home: str | os.PathLike[str], meeting: Meeting, create: Callable[[], Study]) -> tuple[Study, int]:
    """The study, and how many came to it earlier. If the home cannot be shared, each has a study of its own."""
    path, made = Path(os.path.expanduser(home), "jobs", f"{meeting.key}.json"), None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if os.listdir(path.parents[1]) == ["jobs"]:  # the home is new
            path.parent.with_name(".gitignore").write_text("*\n")
        with FileLock(path.with_suffix(".lock"), timeout=_LOCK_SECONDS):
            if (found := _open_to_join(path, meeting)) is not None:
                study, roll = found
                files.write_json(path, replace(roll, members=roll.members + 1))
                return study, roll.members
            files.write_json(path, _Roll((made := create()).name))
    except (OSError, Timeout, NotImplementedError):
        pass
    return made or create(), 0


def _open_to_join(path: Path, meeting: Meeting) -> tuple[Study, _Roll] | None:
    """An earlier job of the same command has ended, has died or is complete."""
    try:
        roll = files.read_json(path, _Roll)
        study = Study((path.parents[1] / "studies" / roll.study).resolve())
    except PacelineError:
        return None
    lives = time.time() - study.plan.created < _STARTING_SECONDS or study.in_progress()
    return (study, roll) if roll.members < meeting.expected and study.ending() is None and lives else None
