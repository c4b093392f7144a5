"""What a workload is made of besides its script: its own modules, and the paths that it names."""

import dataclasses
import os
from pathlib import Path

from paceline.core.workload.outline import Outline, outline_of
from paceline.core.workload.program import Program, ProgramKind

_MOST_FILES = 2000
_CONFIGURATION = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".gin")
_LARGEST_CONFIGURATION_BYTES = 1 << 20
_NOT_DATA = ("/proc", "/sys", "/dev")


def outline(program: Program, path: str | Path) -> Outline:
    return outline_of(_content(str(path)) or b"", program.python)


def root_of(program: Program) -> Path:
    """Where its own modules are imported from."""
    return Path(program.source).parent if program.source and os.path.isfile(program.source) else Path(program.cwd)


def _files_of(module: str, root: Path) -> list[Path]:
    parts = [part for part in module.split(".") if part]
    stems = [root.joinpath(*parts[: depth + 1]) for depth in range(len(parts))]
    return [
        path for stem in stems for path in (stem.with_name(stem.name + ".py"), stem / "__init__.py") if path.is_file()
    ]


def own_code(program: Program) -> list[Path]:
    """The script, and the modules beside it that import statements lead to."""
    root = root_of(program)
    if program.kind == ProgramKind.MODULE:
        found = _files_of(f"{program.target}.__main__", root)
    else:
        found = [Path(program.source)] if program.source and os.path.isfile(program.source) else []
    # A launcher, such as torchrun, has the script among its arguments.
    found += [path for arg in program.args if arg.endswith(".py") and os.path.isfile(path := Path(program.cwd, arg))]
    for path in found:
        roots = dict.fromkeys([root, found[0].parent, Path(program.cwd)])
        for imported in outline(program, path).imports:
            if imported.level > len(path.parents):
                continue
            tops = [path.parents[imported.level - 1]] if imported.level else roots
            names = [f"{imported.module}.{name}" for name in imported.names] or [imported.module]
            more = [file for name in names for top in tops for file in _files_of(name, top)]
            found += [file for file in dict.fromkeys(more) if file not in found and len(found) < _MOST_FILES]
    return found


def named_paths(program: Program) -> list[str]:
    """Existing paths among its arguments and the texts in its code, as they are written there."""
    texts = [part for arg in program.args for part in (arg, arg.partition("=")[2])]
    texts += [os.fspath(path) for path in program.conditions.cold_files]
    for path in own_code(program):
        texts += outline(program, path).texts
    return [
        text
        for text in dict.fromkeys(texts)
        if text.strip("./~") and len(text) < 1000 and "\0" not in text and not text.startswith(_NOT_DATA)
        if os.path.exists(os.path.join(program.cwd, text))
    ]


def frozen(program: Program) -> Program:
    """With its code, and the configuration files that it names, as they are now."""
    named = (Path(program.cwd, text) for text in named_paths(program) if text.endswith(_CONFIGURATION))
    small = [path for path in named if path.is_file() and path.stat().st_size <= _LARGEST_CONFIGURATION_BYTES]
    contents = {str(path): _content(str(path)) for path in [*own_code(program), *small]}
    return dataclasses.replace(program, sources={name: text for name, text in contents.items() if text is not None})


def edited(program: Program) -> dict[str, bytes | None]:
    """Those of its files that have changed since it was frozen, as they are now."""
    return {name: now for name, was in program.sources.items() if (now := _content(name)) != was}


def _content(name: str) -> bytes | None:
    try:
        return Path(name).read_bytes()
    except OSError:
        return None
