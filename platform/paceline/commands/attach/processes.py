"""Find the processes of a training that was started without Paceline, and the command line that started it."""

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
from paceline.core.variables import AFFECTS_SPEED
from paceline.core.workload.launchers import tool_named

T = TypeVar("T")

_WORKER_NAME = "pt_data_worker"  # what torch calls a DataLoader's worker
_ENDED_STATES = (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
_HELPER_MARKERS = ("multiprocessing.resource_tracker", "compile_worker", "torch_shm_manager")
_WORDS_UP_TO_A_LAUNCHER = 4  # as in: python -u -m torch.distributed.run
_VARIABLES_NEEDED_TO_START = ("PYTHONPATH", "LD_PRELOAD")
_PACELINE_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
# Python's own flags, then perhaps an option that takes a value, then that value if it is in the same word.
_PYTHON_OPTION = re.compile(r"-[bBdEiIOPqRsSuvx]*([cmWX]?)(.*)", re.DOTALL)
_HOW_TO_LIST = "`paceline attach` alone lists your PyTorch processes."


@dataclass(frozen=True, kw_only=True)
class StartCommand:
    """How a training was started, with every secret masked."""

    python: str | None  # None if it is Paceline's own
    folder: str | None
    words: tuple[str, ...] | None  # the script and its arguments; None if there is none, as in a notebook
    variables: Mapping[str, str]  # those that shape its speed, and differ from this process's
    name: str


@dataclass(frozen=True, kw_only=True)
class RunningTraining:
    """A training that `attach` could look at. Its fields are those of the JSON output."""

    pid: int
    started: float
    processes: int
    cpu_seconds: float
    command: str


def query(method: Callable[[], T], default: T) -> T:
    """Call a method of psutil, or return `default`: a process can end, or refuse, at any moment."""
    try:
        return method()
    except psutil.Error:
        return default


def _command_line(process: psutil.Process) -> list[str]:
    return query(process.cmdline, list[str]())


def _environment(process: psutil.Process) -> dict[str, str]:
    return query(process.environ, dict[str, str]())


def _cpu_seconds(process: psutil.Process) -> float:
    times = query(process.cpu_times, None)
    return 0.0 if times is None else times.user + times.system


def has_mapped(process: psutil.Process, *file_names: bytes) -> bool | None:
    """Return whether it has one of these files in its memory. None where that may not be read."""
    try:
        with open(f"/proc/{process.pid}/maps", "rb") as file:
            maps = file.read()
    except OSError:
        return None
    return any(name in maps for name in file_names)


@functools.lru_cache(maxsize=1024)
def _has_torch(process: psutil.Process) -> bool | None:
    return has_mapped(process, b"libtorch_python")


def _is_python(process: psutil.Process) -> bool:
    names = [query(process.name, ""), query(process.exe, ""), *_command_line(process)[:1]]
    return any(os.path.basename(name).lower().startswith(("python", "pt_")) for name in names)


def is_worker(process: psutil.Process) -> bool:
    return query(process.name, "") == _WORKER_NAME


def _may_train(process: psutil.Process) -> bool:
    if process.pid == os.getpid() or not _is_python(process) or _has_torch(process) is False:
        return False
    is_helper = any(marker in word for word in _command_line(process) for marker in _HELPER_MARKERS)
    return not is_helper and query(process.status, psutil.STATUS_DEAD) not in _ENDED_STATES


def rank_of(process: psutil.Process) -> int | None:
    environment = _environment(process)
    for name in ("RANK", "LOCAL_RANK"):
        if environment.get(name, "").isdecimal():
            return int(environment[name])
    return None


def root_of(pid: int) -> str:
    """Return what to put before the process's paths: nothing, unless it runs in a container."""
    with contextlib.suppress(OSError):
        if not os.path.samefile(f"/proc/{pid}/ns/mnt", "/proc/self/ns/mnt"):
            return f"/proc/{pid}/root"
    return ""


def family(top: psutil.Process) -> list[psutil.Process]:
    """Return the living PyTorch processes among `top` and its descendants."""
    descendants = query(lambda: top.children(recursive=True), list[psutil.Process]())
    return [process for process in (top, *descendants) if _may_train(process)]


def top_of(pid: int) -> psutil.Process:
    """Return the first process of the training that this one belongs to, or that it has started."""
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            raise psutil.NoSuchProcess(pid)
    except (psutil.NoSuchProcess, ValueError, OverflowError):
        raise UsageError(f"There is no process {pid} on this machine. {_HOW_TO_LIST}") from None
    members = family(process)
    if not members:
        problem = "has not loaded PyTorch"
        if not _is_python(process):
            problem = f"is {query(process.name, 'something')!r}, not Python"
        raise UsageError(f"Process {pid} {problem}, and has started no training. {_HOW_TO_LIST}")
    top_pids = {_first_process(member).pid for member in members}
    if len(top_pids) > 1 and process not in members:
        raise UsageError(f"Process {pid} has started several: {sorted(top_pids)}. Give one of those.")
    return _first_process(members[0])


def _first_process(process: psutil.Process) -> psutil.Process:
    while True:
        parent = query(process.parent, None)
        if parent is None or not _is_part_of(process, parent):
            return process
        process = parent


def _is_part_of(process: psutil.Process, parent: psutil.Process) -> bool:
    """Return whether it is the parent's rank or worker, and not a job that a notebook or a scheduler has started."""
    if not _may_train(parent):
        return False
    words, parent_words = _command_line(process), _command_line(parent)
    is_spawned = "--multiprocessing-fork" in words or words == parent_words or "LOCAL_RANK" in _environment(process)
    return is_spawned or is_worker(process) or _is_launcher(parent_words)


def _is_launcher(words: list[str]) -> bool:
    first_words = words[:_WORDS_UP_TO_A_LAUNCHER]
    return any(tool_named(word, word, words[index + 1 :]) for index, word in enumerate(first_words))


def candidates() -> list[RunningTraining]:
    """List this user's trainings, the busiest first. Root gets everyone's."""
    user = os.geteuid()
    tops = set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if user in (0, process.uids().real) and _may_train(process) and _has_torch(process):
                tops.add(_first_process(process))
    trainings = []
    for top in tops:
        members = family(top)
        if members:
            trainings.append(_candidate(top, members))
    return sorted(trainings, key=lambda training: -training.cpu_seconds)


def _candidate(top: psutil.Process, members: list[psutil.Process]) -> RunningTraining:
    return RunningTraining(
        pid=top.pid,
        started=query(top.create_time, 0.0),
        processes=len(members),
        cpu_seconds=sum(map(_cpu_seconds, members)),
        command=redact(" ".join(redact_arguments(_command_line(top))), _environment(top)),
    )


def how_started(top: psutil.Process) -> StartCommand:
    python, *arguments = _command_line(top) or [""]
    environment = _environment(top)
    words = without_python_options(arguments)
    current_folder = query(top.cwd, None)
    script_folder = _folder_with_script(top, words, [current_folder, environment.get("PWD")])
    folder = script_folder or current_folder
    python = _find_python(top, python, folder, environment)
    words = _rerunnable_words(words, script_is_missing=script_folder is None and bool(current_folder))
    return StartCommand(
        python=None if os.path.dirname(python) == os.path.dirname(sys.executable) else python,
        folder=folder,
        words=tuple(redact(word, environment) for word in redact_arguments(words)) or None,
        variables=_variables_to_repeat(environment),
        name=_name_for(top, words),
    )


def without_python_options(words: list[str]) -> list[str]:
    """Drop the interpreter's own options. Return nothing if it runs no script or module."""
    while words and words[0].startswith("-"):
        match = _PYTHON_OPTION.fullmatch(words[0])
        assert match is not None
        option, attached_value = match.groups()
        if option == "m":
            return ["-m", *filter(None, [attached_value]), *words[1:]]
        if option == "c" or words[0] == "-":
            return []
        value_is_next_word = bool(option) and not attached_value
        words = words[2:] if value_is_next_word else words[1:]
    return words


def _folder_with_script(top: psutil.Process, words: list[str], folders: list[str | None]) -> str | None:
    """Return the first of the folders that holds the script. The process may have changed folder since it began."""
    root = root_of(top.pid)
    for folder in folders:
        if folder and words and os.path.exists(root + os.path.join(folder, words[0])):
            return folder
    return None


def _find_python(top: psutil.Process, typed: str, folder: str | None, environment: Mapping[str, str]) -> str:
    if os.sep in typed:
        return os.path.abspath(os.path.join(folder or "", typed))
    return shutil.which(typed, path=environment.get("PATH")) or query(top.exe, typed)


def _rerunnable_words(words: list[str], *, script_is_missing: bool) -> list[str]:
    """Return the words as Paceline takes them. Return none for a notebook, or for a script that cannot be found."""
    if not words or {"ipykernel_launcher", "ipykernel"} & set(words[:2]):
        return []
    if tool_named(words[0], None, words[1:]):
        return [os.path.basename(words[0]), *words[1:]]
    if script_is_missing and words[0] != "-m":
        return []
    return words


def _variables_to_repeat(environment: Mapping[str, str]) -> dict[str, str]:
    paths = environment.get("PYTHONPATH", "").split(os.pathsep)
    own_paths = [path for path in paths if path and not path.startswith(_PACELINE_FOLDER)]
    environment = {**environment, "PYTHONPATH": os.pathsep.join(own_paths)}
    variables = {}
    for name, value in environment.items():
        matters = AFFECTS_SPEED.match(name) or name in _VARIABLES_NEEDED_TO_START
        if matters and value and value != os.environ.get(name):
            variables[name] = redact(value, environment)
    return variables


def _name_for(top: psutil.Process, words: list[str]) -> str:
    for word in words:
        if word.endswith(".py"):
            return os.path.basename(word)
    if len(words) > 1:
        return words[1]  # as in: -m MODULE
    return f"Process {top.pid}"
