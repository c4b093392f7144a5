"""Which kind of sandbox this machine allows, found by trying, and what that cannot cover."""

import contextlib
import functools
import itertools
import os
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from paceline.core.errors import UsageError
from paceline.core.files import remove_scratch
from paceline.core.workload import sources
from paceline.core.workload.program import Program
from paceline.sandbox import caches, landlock
from paceline.sandbox.plan import Method

ENVIRONMENT_KEY = "PACELINE_GUARD"
_TRY = "import sys; from paceline.sandbox.overlay import try_out; try_out(sys.argv[1])"
_ALWAYS_UNCOVERED = ("signals to other programs", "the real disk's speed")
ON_A_CLUSTER = (
    f"Trial runs write to an overlay, unless a node says otherwise. Not covered: {', '.join(_ALWAYS_UNCOVERED)}."
)
_MOST_ENTRIES = 3000
# What the kernel answers when an overlay without root meets another's file: EOVERFLOW and EACCES.
_REFUSALS = ("Value too large for defined data type", "Permission denied")
_refused_in: set[str] = set()


@functools.cache
def _try_overlay() -> str | None:
    """None if there is none to be had; else whether it lacks root."""
    if sys.platform != "linux":
        return None
    folder = Path(tempfile.mkdtemp())
    try:
        (folder / "witness").touch()
        tried = subprocess.run([sys.executable, "-P", "-c", _TRY, folder], cwd=folder, capture_output=True, text=True)
        return tried.stdout.strip() if tried.returncode == 0 and not (folder / "witness").read_text() else None
    finally:
        remove_scratch(folder)


def overlay_works() -> bool:
    return _try_overlay() is not None


def _entries(top: str) -> Iterator[str]:
    yield top
    for parent, folders, names in os.walk(top):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (os.path.join(parent, name) for name in (*folders, *names))


@functools.cache
def _shared_file(*tops: str) -> str | None:
    """One that the user can change, and an overlay without root cannot: it has another owner or group."""
    for path in (path for top in tops for path in itertools.islice(_entries(top), _MOST_ENTRIES)):
        with contextlib.suppress(OSError):
            status = os.stat(path)
            foreign = (status.st_uid, status.st_gid) != (os.getuid(), os.getgid())
            if foreign and os.access(path, os.W_OK) and not status.st_mode & stat.S_ISVTX:
                return path
    return None


def _in_the_way(program: Program | None) -> str | None:
    if program is None or _try_overlay() != "True":
        return None
    return program.cwd if program.cwd in _refused_in else _shared_file(program.cwd, str(sources.root_of(program)))


def choose(environment: Mapping[str, str], program: Program | None = None) -> Method:
    asked = environment.get(ENVIRONMENT_KEY, "").strip().lower()
    if asked not in ("", Method.OVERLAY, Method.INTERCEPTION):
        raise UsageError(f"{ENVIRONMENT_KEY} must be {Method.OVERLAY} or {Method.INTERCEPTION}, not {asked!r}.")
    if asked == Method.OVERLAY and not overlay_works():
        raise UsageError(f"{ENVIRONMENT_KEY}={Method.OVERLAY}, but this system permits no overlay. Unset it.")
    return (
        Method(asked)
        if asked
        else (Method.OVERLAY if overlay_works() and not _in_the_way(program) else Method.INTERCEPTION)
    )


def gives_up_overlay(environment: Mapping[str, str], program: Program, stderr: str) -> bool:
    """After a run that failed: whether that may have been the overlay's doing. If so, it is not chosen again."""
    by_choice = not environment.get(ENVIRONMENT_KEY) and choose(environment, program) == Method.OVERLAY
    # Without Landlock, interception covers less than was announced.
    if by_choice and _try_overlay() == "True" and landlock.version() and any(words in stderr for words in _REFUSALS):
        _refused_in.add(program.cwd)
        return True
    return False


def announce(environment: Mapping[str, str], program: Program) -> str:
    uncovered: list[str] = []
    if choose(environment, program) == Method.OVERLAY:
        text = "Trial runs write to a throwaway overlay."
    else:
        text = "Trial runs' writes are redirected by interception"
        if shared := _in_the_way(program):
            text += f", since {shared} has another owner or group"
        text += "; those of child programs and C extensions are refused." if landlock.version() else "."
        uncovered = _beyond_interception()
    text += f" Not covered: {', '.join([*uncovered, *_ALWAYS_UNCOVERED])}."
    if guarded := [name for name in caches.sort_out(environment, program.cwd)[1] if name in environment]:
        text += f" Nothing new is kept in {', '.join(guarded)}, which may hold files of yours."
    return text


def _beyond_interception() -> list[str]:
    if not (version := landlock.version()):
        return ["child programs and C extensions (that takes Landlock, in Linux 5.19)"]
    return [
        "C extensions' writes to /dev/shm",
        "a child program's fchmod" if landlock.can_keep_attributes() else "a child program's chmod and touch",
        *(["a child program's truncate (that takes Linux 6.2)"] if version < 3 else []),
    ]
