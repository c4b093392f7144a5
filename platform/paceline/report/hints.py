"""The commands that Paceline suggests. Each runs as printed, on the same workload and the same home."""

import math
import os
import shlex
import sys

from paceline.core.redaction import MARK
from paceline.core.workload.conditions import NO_CONDITIONS
from paceline.core.workload.program import ProgramKind
from paceline.core.workload.text_edits import Diff
from paceline.storage.study import DEFAULT_HOME, Study


def _working_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:  # the script removed it
        return os.devnull


def shown(path: str | os.PathLike[str], folder: str | None = None) -> str:
    """Relative, if it lies in the folder, which is the current one by default."""
    return os.fspath(path).removeprefix((folder or _working_folder()) + os.sep)


def _home(study: Study, folder: str | None = None) -> list[str]:
    home = shown(study.home, folder)
    return [] if home == DEFAULT_HOME else ["--home", home]


def on_home(command: str, study: Study) -> str:
    return shlex.join(["paceline", command, *_home(study)])


def on_study(command: str, study: Study, *options: object) -> str:
    stored, needed = study.options, []
    if command == "resume":
        needed += ["--address", stored.address] if stored.address else []
        needed += ["--storage", stored.storage] if stored.storage and MARK in stored.storage else []
    return shlex.join(["paceline", command, *_home(study), *needed, *map(str, options), study.name])


def more_budget(study: Study) -> str:
    more = ["--budget", math.ceil(max(3 * budget, 60))] if (budget := study.options.budget) else []
    return f"`{on_study('resume', study, *more)}`"


def _is_this_python(path: str) -> bool:
    """An environment has several names for its interpreter, and several environments can link to one."""
    same_folder = os.path.dirname(path) == os.path.dirname(sys.executable)
    return same_folder and os.path.realpath(path) == os.path.realpath(sys.executable)


def on_workload(command: str, study: Study, *options: str) -> str | None:
    """None for a function, which has no command line. Paths among the options are absolute."""
    workload = study.plan.workloads[0]
    if workload.kind == ProgramKind.FUNCTION:
        return None
    folder = workload.cwd
    words = ["paceline", command, *_home(study, folder), *(shown(option, folder) for option in options)]
    words += ["--python", workload.python] * (not _is_this_python(workload.python))
    for name, values in vars(workload.conditions or NO_CONDITIONS).items():
        if values != getattr(NO_CONDITIONS, name):
            words += [
                w for v in (values if isinstance(values, tuple) else [values]) for w in ("--impose", f"{name}={v}")
            ]
    words += [f"--{name}={count}" for name in ("gpus", "nodes") if (count := getattr(study.options, name)) is not None]
    words += [f"--allow-host={host}" for host in study.options.allow_hosts if command != "run"]
    words += workload.words
    return (f"cd {shlex.quote(folder)} && " if folder != _working_folder() else "") + shlex.join(words)


def to_apply(diff: Diff, path: str) -> str:
    here = diff.folder == os.path.realpath(_working_folder())
    words = ["git", *([] if here else ["-C", diff.folder]), "apply", *(["--unidiff-zero"] if not diff.context else [])]
    return shlex.join([*words, shown(path) if here else path])


def about_secrets(study: Study) -> str:
    """To follow a command on its workload."""
    masked = MARK in str([study.plan.workloads[0].args, study.options.settings])
    return f" Secrets are not stored: give yours in place of {MARK}, a setting's with --set." * masked
