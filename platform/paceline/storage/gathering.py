"""Let the `paceline run` on each node of one distributed job record into the same study.

Each command computes the same key from the job's launcher and environment. The first to arrive creates the study
and writes its name to HOME/jobs/KEY.json, where the others find it.
"""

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
from paceline.core.workload.launchers import Launch
from paceline.core.workload.program import Program
from paceline.storage.study import Study

_LOCK_TIMEOUT_SECONDS = 20  # creating a study is quick, so a longer wait means that the shared disk is stuck
_STARTUP_SECONDS = 10  # until the first node's watcher holds the study's lock
_DISTRIBUTED_LIBRARY = re.compile(rb"distributed|lightning|accelerate|deepspeed|transformers")


@dataclass(frozen=True)
class SharedJob:
    """A job that several `paceline run` commands record: the key that they share, and how many of them there are."""

    key: str
    expected: int


@dataclass(frozen=True)
class _JobFile:
    """HOME/jobs/KEY.json: the job's study, and how many commands have joined it."""

    study: str
    members: int = 1


def shared_job_of(program: Program, environment: Mapping[str, str]) -> SharedJob | None:
    """Identify the job that this command is a part of. Returns None if no other command records it.

    The first node's address is left out of the key, since each node may spell it differently.
    """
    job_id = environment.get("SLURM_JOB_ID")
    step_id = environment.get("SLURM_STEP_ID")
    restarts = environment.get("SLURM_RESTART_COUNT")
    if program.launch is not None:
        expected = _most_nodes(program.launch)
        # Each node may be a Slurm step of its own.
        identifiers = [job_id, None, restarts, *_rendezvous_identifiers(program.launch)]
    elif "RANK" in environment:  # the command is itself a rank, started by a launcher
        expected = _parse_count(environment.get("WORLD_SIZE"))
        identifiers = [job_id, step_id, restarts]
        for name in ("TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_PORT"):
            identifiers.append(environment.get(name))
    else:
        expected = _parse_count(environment.get("SLURM_STEP_NUM_TASKS"))
        identifiers = [job_id, step_id, restarts]
        if expected > 1 and not _may_be_distributed(program):
            return None  # the tasks of this Slurm step are separate trainings
    if expected <= 1:
        return None
    identity = repr((program.name, program.describe().args, expected, identifiers))
    return SharedJob(hashlib.sha256(identity.encode()).hexdigest()[:16], expected)


def _parse_count(text: str | None) -> int:
    return int(text) if text and text.isdecimal() else 1


def _most_nodes(launch: Launch) -> int:
    elastic_maximum = (launch.value("nnodes") or "").partition(":")[2]  # of --nnodes MIN:MAX
    return max(launch.nodes, _parse_count(elastic_maximum))


def _rendezvous_identifiers(launch: Launch) -> list[str | None]:
    options = [launch.value(name) for name in ("rdzv_id", "master_port", "main_process_port")]
    endpoint_port = re.findall(r":\d+$", launch.value("rdzv_endpoint") or "")
    return [*options, str(endpoint_port)]


def _may_be_distributed(program: Program) -> bool:
    return any(_DISTRIBUTED_LIBRARY.search(path.read_bytes()) for path in sources.own_code(program))


def gather(home: str | os.PathLike[str], meeting: SharedJob, create: Callable[[], Study]) -> tuple[Study, int]:
    """Join the job's study, or create it. Returns the study, and how many commands joined it earlier.

    If the home cannot be shared, each command gets a study of its own.
    """
    home_folder = Path(os.path.expanduser(home))
    path = home_folder / "jobs" / f"{meeting.key}.json"
    created = None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if os.listdir(home_folder) == ["jobs"]:  # the home is new
            (home_folder / ".gitignore").write_text("*\n")
        with FileLock(path.with_suffix(".lock"), timeout=_LOCK_TIMEOUT_SECONDS):
            joinable = _find_joinable(path, meeting)
            if joinable is not None:
                study, job = joinable
                files.write_json(path, replace(job, members=job.members + 1))
                return study, job.members
            created = create()
            files.write_json(path, _JobFile(created.name))
    except (OSError, Timeout, NotImplementedError):
        pass
    if created is None:
        created = create()
    return created, 0


def _find_joinable(path: Path, meeting: SharedJob) -> tuple[Study, _JobFile] | None:
    """Open the study that the job file names, unless an earlier job of the same command left it."""
    try:
        job = files.read_json(path, _JobFile)
        study = Study((path.parents[1] / "studies" / job.study).resolve())
    except PacelineError:
        return None
    is_alive = time.time() - study.plan.created < _STARTUP_SECONDS or study.in_progress()
    if not is_alive or job.members >= meeting.expected or study.ending() is not None:
        return None
    return study, job
