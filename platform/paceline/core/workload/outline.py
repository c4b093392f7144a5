"""List the imports and the string literals of a Python file.

A script's own Python may be newer than Paceline's, and accept more syntax. So this file also runs as a program under
that Python: it reads code from stdin, and prints the outline as JSON. It must import nothing from Paceline.
"""

import ast
import functools
import json
import subprocess
import sys
import warnings
from typing import NamedTuple

_LONGEST_PARSE_SECONDS = 30


class Import(NamedTuple):
    """One import statement. `import a.b` has no names; `from .a import b` has level 1."""

    module: str
    names: list[str]
    level: int
    at_top: bool  # it is no part of another statement


class Outline(NamedTuple):
    """A file's imports and string literals. Both are empty for a file that is not valid Python."""

    imports: list[Import]
    texts: list[str]


def _parse(code: bytes) -> Outline:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the script's own run gives them
        tree = ast.parse(code)
    imports, texts = [], []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [Import(alias.name, [], 0, node in tree.body) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [alias.name for alias in node.names]
            imports.append(Import(node.module or "", names, node.level, node in tree.body))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            texts.append(node.value)
    return Outline(imports, texts)


@functools.lru_cache(maxsize=4096)
def outline_of(code: bytes, python: str) -> Outline:
    """Parse the code here, or else with the interpreter `python`."""
    try:
        return _parse(code)
    except (SyntaxError, ValueError):
        pass
    try:
        command = [python, "-I", "-S", __file__]
        process = subprocess.run(command, input=code, capture_output=True, timeout=_LONGEST_PARSE_SECONDS, check=True)
        imports, texts = json.loads(process.stdout)
    except (OSError, subprocess.SubprocessError, ValueError):
        return Outline([], [])
    return Outline([Import(*fields) for fields in imports], texts)


if __name__ == "__main__":
    print(json.dumps(_parse(sys.stdin.buffer.read())))
