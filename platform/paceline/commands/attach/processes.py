"""Trainings that were started without Paceline: their processes, and the command line that started them."""

import contextlib
import functools
import os
import re
import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import psutil

from paceline.core.errors import UsageError
from paceline.core.redaction import redact, redact_arguments
from paceline.core.variables import SHAPES_SPEED
from paceline.core.workload.launchers import tool_named

T = TypeVar("T")
_WORKER_NAME = "pt_data_worker"
_OVER = (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
_HELPERS = ("multiprocessing.resource_tracker", "compile_worker", "torch_shm_manager")
_ALSO_NEEDED = ("PYTHONPATH", "LD_PRELOAD")  # to start it again
_OURS = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))


@dataclass(frozen=True, kw_only=True)
class Started:
    """With no secret."""

    python: str | None  # None if it is Paceline's own
    folder: str | None
    words: tuple[str, ...] | None  # the script and its arguments; None if there is none, as in a notebook
    variables: Mapping[str, str]  # that shape its speed, and differ from this process's
    name: str


@dataclass(frozen=True, kw_only=True)
class Candidate:
    pid: int
    started: float
    processes: int
    cpu_seconds: float
    command: str


def asked(question: Callable[[], T], otherwise: T) -> T:
    """A process can end, or refuse, at any moment."""
    try:
        return question()
    except psutil.Error:
        return otherwise


def _words(process: psutil.Process) -> list[str]:
    return asked(process.cmdline, list[str]())


def _variables(process: psutil.Process) -> dict[str, str]:
    return asked(process.environ, dict[str, str]())


def _cpu_seconds(process: psutil.Process) -> float:
    return asked(lambda: sum(process.cpu_times()[:2]), 0.0)


@functools.lru_cache(maxsize=1024)
def has_torch(process: psutil.Process) -> bool | None:
    return maps(process, b"libtorch_python")


def maps(process: psutil.Process, *names: bytes) -> bool | None:
    """Whether it has one of these files in its memory; None where that may not be read."""
    try:
        with open(f"/proc/{process.pid}/maps", "rb") as file:
            listed = file.read()
    except OSError:
        return None
    return any(name in listed for name in names)


def is_python(process: psutil.Process) -> bool:
    names = [asked(process.name, ""), asked(process.exe, ""), *_words(process)[:1]]
    return any(os.path.basename(name).lower().startswith(("python", "pt_")) for name in names)


def is_worker(process: psutil.Process) -> bool:
    return asked(process.name, "") == _WORKER_NAME


def _may_train(process: psutil.Process) -> bool:
    helps = any(mark in word for word in _words(process) for mark in _HELPERS)
    return (
        process.pid != os.getpid()
        and is_python(process)
        and has_torch(process) is not False
        and not helps
        and asked(process.status, psutil.STATUS_DEAD) not in _OVER
    )


def family(top: psutil.Process) -> list[psutil.Process]:
    return [
        one for one in (top, *asked(lambda: top.children(recursive=True), list[psutil.Process]())) if _may_train(one)
    ]


def _is_part_of(process: psutil.Process, parent: psutil.Process) -> bool:
    """A rank or a worker is. A job that a notebook or a scheduler has started is not."""
    own, words = _words(process), _words(parent)
    launches = any(tool_named(word, word, words[at + 1 :]) for at, word in enumerate(words[:4]))
    spawned = "--multiprocessing-fork" in own or own == words or "LOCAL_RANK" in _variables(process)
    return _may_train(parent) and (launches or spawned or is_worker(process))


def top_of(pid: int) -> psutil.Process:
    """The first process of the training that this one belongs to, or that it has started."""
    others = "`paceline attach` alone lists your PyTorch processes."
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            raise psutil.NoSuchProcess(pid)
    except (psutil.NoSuchProcess, ValueError, OverflowError):
        raise UsageError(f"There is no process {pid} on this machine. {others}") from None
    if not (members := family(process)):
        what = (
            "has not loaded PyTorch" if is_python(process) else f"is {asked(process.name, 'something')!r}, not Python"
        )
        raise UsageError(f"Process {pid} {what}, and has started no training. {others}")
    if len(tops := {_first(one) for one in members}) > 1 and process not in members:
        raise UsageError(f"Process {pid} has started several: {sorted(one.pid for one in tops)}. Give one of those.")
    return _first(members[0])


def _first(process: psutil.Process) -> psutil.Process:
    while (parent := asked(process.parent, None)) and _is_part_of(process, parent):
        process = parent
    return process


def rank_of(process: psutil.Process) -> int | None:
    variables = _variables(process)
    given = (variables.get(name, "") for name in ("RANK", "LOCAL_RANK"))
    return next((int(one) for one in given if one.isdecimal()), None)


def candidates() -> list[Candidate]:
    """This user's, the busiest first. Root gets everyone's."""
    user, tops = os.geteuid(), set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if user in (0, process.uids().real) and _may_train(process):
                tops |= {_first(process)} if has_torch(process) else set()
    found = [
        Candidate(
            pid=top.pid,
            started=asked(top.create_time, 0.0),
            processes=len(members),
            cpu_seconds=sum(map(_cpu_seconds, members)),
            command=redact(" ".join(redact_arguments(_words(top))), _variables(top)),
        )
        for top in tops
        if (members := family(top))
    ]
    return sorted(found, key=lambda one: -one.cpu_seconds)


def _after_python(words: list[str]) -> list[str]:
    """Less the interpreter's own options."""
    while words and words[0].startswith("-"):
        found = re.fullmatch(r"-[bBdEiIOPqRsSuvx]*([cmWX]?)(.*)", words[0], re.DOTALL)
        option, value = found.groups() if found else ("", "")
        if option == "m":
            return ["-m", *filter(None, [value]), *words[1:]]
        if option == "c" or words[0] == "-":
            return []
        words = words[2 if option and not value else 1 :]
    return words


def root_of(pid: int) -> str:
    """What to put before its paths, if it runs in a container."""
    with contextlib.suppress(OSError):
        return "" if os.path.samefile(f"/proc/{pid}/ns/mnt", "/proc/self/ns/mnt") else f"/proc/{pid}/root"
    return ""


def how_started(top: psutil.Process) -> Started:
    root = root_of(top.pid)
    (python, *words), variables = _words(top) or [""], _variables(top)
    words = _after_python(words)
    current = asked(top.cwd, None)
    folders = [one for one in (current, variables.get("PWD")) if one]  # it may have moved since
    here = [one for one in folders if words and os.path.exists(root + os.path.join(one, words[0]))]
    folder = next(iter(here), current)
    if os.sep in python:
        python = os.path.abspath(os.path.join(folder or "", python))
    else:
        python = shutil.which(python, path=variables.get("PATH")) or asked(top.exe, python)
    if words and tool_named(words[0], None, words[1:]):
        words[0] = os.path.basename(words[0])
    elif words[:1] != ["-m"] and not here and current:
        words = []
    words = [] if "ipykernel_launcher" in words[:2] or "ipykernel" in words[:2] else words
    paths = [one for one in variables.get("PYTHONPATH", "").split(os.pathsep) if one and not one.startswith(_OURS)]
    variables |= {"PYTHONPATH": os.pathsep.join(paths)}
    own = {
        name: value for name, value in variables.items() if value and (SHAPES_SPEED.match(name) or name in _ALSO_NEEDED)
    }
    scripts = [os.path.basename(word) for word in words if word.endswith(".py")] or words[1:2]
    return Started(
        python=None if os.path.dirname(python) == os.path.dirname(sys.executable) else python,
        folder=folder,
        words=tuple(redact(word, variables) for word in redact_arguments(words)) or None,
        variables={name: redact(value, variables) for name, value in own.items() if value != os.environ.get(name)},
        name=next(iter(scripts), f"Process {top.pid}"),
    )
