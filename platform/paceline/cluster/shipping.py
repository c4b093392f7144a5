"""Bring a workload to a node that shares no file system with the driver.

Its code, and the small files that it names by a relative path, are laid out under a temporary
folder as they lie on the driver. Anything else that it names has to be on the node already.
"""

import dataclasses
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from paceline.core.workload import sources
from paceline.core.workload.program import Program, ProgramKind

LARGEST_DATA_BYTES = 32 << 20
_MOST_FILES = 5000
_SKIPPED = ("__pycache__", "node_modules", "site-packages")


@dataclass(frozen=True)
class Parcel:
    folders: tuple[str, ...]
    files: dict[str, bytes]  # by their path on the driver
    needed: tuple[str, ...]


def _files_under(top: Path) -> Iterator[Path]:
    if top.is_file():
        yield top
    for parent, folders, names in os.walk(top):
        is_environment = "pyvenv.cfg" in names or "conda-meta" in folders
        folders[:] = [] if is_environment else [name for name in folders if name[0] != "." and name not in _SKIPPED]
        yield from (Path(parent, name) for name in names if not is_environment and os.path.isfile(Path(parent, name)))


def _if_small(paths: Iterator[Path], room: int) -> list[Path] | None:
    found = []
    for path in paths:
        found.append(path)
        if (room := room - path.stat().st_size) < 0 or len(found) > _MOST_FILES:
            return None
    return found


def pack(programs: Sequence[Program]) -> Parcel:
    paths: list[Path] = []
    needed, room = [], LARGEST_DATA_BYTES
    for program in programs:
        # All Python files where that is little, since a module can be imported by a computed name.
        beside = (path for path in _files_under(sources.root_of(program)) if path.suffix == ".py")
        paths += [*sources.own_code(program), *(_if_small(beside, LARGEST_DATA_BYTES) or [])]
        for text in sources.named_paths(program):
            whole = os.path.normpath(os.path.join(program.cwd, text))
            small = None if os.path.isabs(text) else _if_small(_files_under(Path(whole)), room)
            if small is None:
                needed.append(whole)
            else:
                paths += small
                room -= sum(path.stat().st_size for path in small)
    files = {str(path): path.read_bytes() for path in dict.fromkeys(paths) if os.access(path, os.R_OK)}
    files |= {name: content for program in programs for name, content in program.sources.items() if name in files}
    return Parcel(tuple(program.cwd for program in programs), files, tuple(dict.fromkeys(needed)))


def unpack(parcel: Parcel, folder: str) -> str:
    """Returns the prefix that the driver's paths have here: nothing, if this node has them all."""
    same = all(os.path.isfile(name) and Path(name).read_bytes() == content for name, content in parcel.files.items())
    if same and all(map(os.path.isdir, parcel.folders)):
        return ""
    for name in parcel.folders:
        os.makedirs(folder + name, exist_ok=True)
    for name, content in parcel.files.items():
        os.makedirs(os.path.dirname(folder + name), exist_ok=True)
        Path(folder + name).write_bytes(content)
    for name in parcel.needed:
        if os.path.exists(name) and not os.path.lexists(folder + name):
            os.makedirs(os.path.dirname(folder + name), exist_ok=True)
            os.symlink(name, folder + name)
    return folder


def relocated(program: Program, prefix: str) -> Program:
    python = sys.executable if program.own_python else program.python
    if not prefix:
        return dataclasses.replace(program, python=python)
    by_path = program.kind == ProgramKind.SCRIPT and os.path.isabs(program.target)
    return dataclasses.replace(
        program,
        python=python,
        sources={},  # these are copies, which nobody edits
        secrets_in_copies=tuple(program.secrets),
        replaced={prefix + name: content for name, content in program.replaced.items()},
        cwd=prefix + program.cwd,
        target=prefix + program.target if by_path else program.target,
        # A function keeps the name of the file that it was defined in.
        source=prefix + program.source if program.source and program.kind == ProgramKind.SCRIPT else program.source,
        import_paths=tuple(prefix + path for path in program.import_paths if os.path.isdir(prefix + path)),
    )
