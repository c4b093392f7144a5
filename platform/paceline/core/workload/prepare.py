"""A workload as the user gives it: a script, a module or a plain function. It is checked before anything runs."""

import functools
import inspect
import io
import linecache
import operator
import os
import re
import shutil
import subprocess
import sys
import types
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from paceline.core.change import Change
from paceline.core.errors import UsageError, WorkloadError
from paceline.core.workload import job_size, launchers
from paceline.core.workload.conditions import NO_CONDITIONS, Conditions
from paceline.core.workload.launchers import Launch
from paceline.core.workload.program import PLACEHOLDER, Program, ProgramKind

_NAMELESS = "<nameless>"


@dataclass(frozen=True, kw_only=True)
class Workload:
    """A training to measure. Give exactly one of `script`, `module` and `function`.

    The commands also take a bare path or function, so this is needed only for arguments, a module,
    another interpreter or imposed conditions:

        paceline.run(paceline.Workload(script="train.py", args=["--epochs", "3"]))

    A distributed job is `script="torchrun"` or `"accelerate"`, with the rest of its command as `args`.

    A placeholder such as `{width}` in `args`, or a function's keyword parameter, can be set, varied
    and tuned like any setting.
    """

    script: str | os.PathLike[str] | None = None
    module: str | None = None
    function: Callable[[], object] | None = None
    args: Sequence[str] = ()
    python: str | os.PathLike[str] | None = None
    conditions: Conditions | None = None

    def __post_init__(self) -> None:
        if sum(part is not None for part in (self.script, self.module, self.function)) != 1:
            raise UsageError("A workload is exactly one of a script, a module and a function.")
        if isinstance(self.args, str):
            raise UsageError(f"args must be a list of strings, not the string {self.args!r}.")
        if self.function is not None and self.args:
            raise UsageError("A function takes no args; bind them with functools.partial.")


WorkloadLike = Workload | str | os.PathLike[str] | Callable[[], object]


def prepare(workload: WorkloadLike) -> Program:
    """Check all that can be checked without running it."""
    if isinstance(workload, (str, os.PathLike)):
        workload = Workload(script=workload)
    elif not isinstance(workload, Workload):
        if not callable(workload):
            raise UsageError(f"A workload is a script's path, a function or a Workload, not {workload!r}.")
        workload = Workload(function=workload)
    workload, launch = _behind_launcher(workload)
    python = _interpreter(workload.python)
    args, keywords = tuple(map(str, workload.args)), _keywords(workload.function)
    program = functools.partial(
        Program,
        args=args,
        python=python,
        cwd=os.getcwd(),
        own_python=workload.python is None,
        placeholders=tuple(keywords or dict.fromkeys(PLACEHOLDER.findall(" ".join(args)))),
        defaults=Change({name: value for name, value in keywords.items() if isinstance(value, (int, float, str))}),
        conditions=(workload.conditions or NO_CONDITIONS).checked(),
        launch=launch,
    )
    if workload.script is not None:
        script = os.fspath(workload.script)
        _check_script(script, own_python=workload.python is None)
        return program(name=Path(script).name, kind=ProgramKind.SCRIPT, target=script, source=os.path.abspath(script))
    if workload.module is not None:
        return program(name=workload.module, kind=ProgramKind.MODULE, target=workload.module, source=None)
    inner: Any = workload.function
    while isinstance(inner, functools.partial):
        inner = inner.func
    name = getattr(inner, "__name__", type(inner).__name__)
    pickled = _pickle(workload.function, name)
    unsaved = {file: entry for file, entry in linecache.cache.items() if len(entry) == 4 and entry[1] is None}
    return program(
        cells={file: "".join(entry[2]) for file, entry in unsaved.items() if file.encode() in pickled},
        name=name,
        kind=ProgramKind.FUNCTION,
        target=name,
        source=getattr(getattr(inner, "__code__", None), "co_filename", None),
        pickled=pickled,
        import_paths=tuple(os.path.abspath(path) for path in sys.path) if workload.python is None else (),
    )


def _behind_launcher(workload: Workload) -> tuple[Workload, Launch | None]:
    """The script that torchrun or accelerate would start."""
    script = None if workload.script is None else os.fspath(workload.script)
    if (found := launchers.tool_named(script, workload.module, [str(one) for one in workload.args])) is None:
        return workload, None
    if script and os.path.dirname(script) and workload.python is None:  # that of another environment
        workload = replace(workload, python=shutil.which("python", path=os.path.dirname(script)))
    launch, (target, *args) = launchers.split(*found)
    if "no_python" in launch.given or PLACEHOLDER.search(" ".join(launch.options)):
        return replace(workload, script=None, module=launch.tool.module, args=found[1]), None  # it is the workload
    script, module = (None, target) if launch.of_module else (target, None)
    return replace(workload, script=script, module=module, args=args), job_size.sized(launch)


def _keywords(function: Callable[[], object] | None) -> dict[str, object]:
    try:
        parameters = inspect.signature(function).parameters.values() if function else ()
    except (TypeError, ValueError):
        return {}
    return {p.name: p.default for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def _pickle(function: object, name: str) -> bytes:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            # cloudpickle forgets which file a function is from, and without that no line can be named.
            if isinstance(value, types.CodeType) and value.co_filename != _NAMELESS:
                rename = operator.methodcaller("replace", co_filename=value.co_filename)
                return rename, (value.replace(co_filename=_NAMELESS),)
            return super().reducer_override(value)

    try:
        Pickler(pickled := io.BytesIO()).dump(function)
        return pickled.getvalue()
    except Exception as error:
        raise UsageError(
            f"{name} cannot be sent to a fresh process: {error}. "
            "Open files, locks and connections inside the function, not around it."
        ) from None


def _interpreter(python: str | os.PathLike[str] | None) -> str:
    if python is None:
        return sys.executable
    found = shutil.which(python)
    if found is None:
        raise UsageError(f"No Python at {os.fspath(python)}. Give the interpreter itself: .venv/bin/python.")
    if os.path.abspath(found) != sys.executable:
        _check_interpreter(found)
    return os.path.abspath(found)  # links stay: a virtual environment is found by its own path


def _check_interpreter(python: str) -> None:
    words = [python, "-E", "-S", "-c", "import sys; print('Python %d.%d' % sys.version_info[:2])"]
    try:
        said = subprocess.run(words, capture_output=True, stdin=subprocess.DEVNULL, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        said = b""
    if (version := re.search(rb"Python (\d+)\.(\d+)", said)) is None:
        raise UsageError(f"{python} does not run as Python. Give the interpreter itself: .venv/bin/python.")
    if (int(version[1]), int(version[2])) < (3, 10):
        raise UsageError(f"{python} is {version[0].decode()}, and Paceline needs 3.10 or later. Give a newer one.")


def _check_script(script: str, *, own_python: bool) -> None:
    if os.path.isdir(script):
        raise UsageError(f"{script} is a folder. Give the training script in it, or -m MODULE.")
    try:
        source = Path(script).read_bytes()
    except FileNotFoundError:
        hint = " Leave out the word python." if Path(script).name.startswith("python") else ""
        raise UsageError(f"No such script: {script} (looked in {os.getcwd()}).{hint}") from None
    except OSError as error:
        raise UsageError(f"Cannot read {script}: {error.strerror}.") from None
    if script.endswith(".ipynb"):
        raise UsageError(f"{script} is a notebook. Export it as a script, or pass its function to the API.")
    if not own_python:
        return  # another Python may accept other syntax, and will speak for itself
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(source, script, "exec", dont_inherit=True)
    except SyntaxError as error:
        place = f"{script}:{error.lineno}" if error.lineno else script
        line = f"\n    {error.text.strip()}" if error.text else ""
        raise WorkloadError(f"{place}: {type(error).__name__}: {error.msg}. Nothing was run.{line}") from None
    except ValueError:
        raise UsageError(f"{script} is not a Python script.") from None
