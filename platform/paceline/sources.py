"""What a workload is made of besides its script: its own modules, and the paths that it names."""

from __future__ import annotations

import ast
import os
from pathlib import Path

from paceline.workload import Program

_MOST_FILES = 2000
_NOT_DATA = ("/proc", "/sys", "/dev")


def _tree(path: Path) -> ast.AST:
    try:
        return ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return ast.Module([], [])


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
    if program.kind == "module":
        found = _files_of(f"{program.target}.__main__", root)
    else:
        found = [Path(program.source)] if program.source and os.path.isfile(program.source) else []
    for path in found:
        for node in ast.walk(_tree(path)):
            more = []
            if isinstance(node, ast.Import):
                more = [file for alias in node.names for file in _files_of(alias.name, root)]
            elif isinstance(node, ast.ImportFrom) and node.level <= len(path.parents):
                base = path.parents[node.level - 1] if node.level else root
                more = [file for alias in node.names for file in _files_of(f"{node.module or ''}.{alias.name}", base)]
            found += [file for file in dict.fromkeys(more) if file not in found and len(found) < _MOST_FILES]
    return found


def named_paths(program: Program) -> list[str]:
    """Existing paths among its arguments and the texts in its code, as they are written there."""
    texts = [part for arg in program.args for part in (arg, arg.partition("=")[2])]
    texts += program.conditions.get("cold_files", [])
    for path in own_code(program):
        texts += [n.value for n in ast.walk(_tree(path)) if isinstance(n, ast.Constant) and isinstance(n.value, str)]
    return [
        text
        for text in dict.fromkeys(texts)
        if text.strip("./~") and len(text) < 1000 and "\0" not in text and not text.startswith(_NOT_DATA)
        if os.path.exists(os.path.join(program.cwd, text))
    ]
