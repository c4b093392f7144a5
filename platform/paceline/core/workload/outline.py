"""What a Python file imports, and the texts in it. A script's own Python may be newer than Paceline's.

So this file also runs as a program, under that Python: it reads code, and prints its outline as JSON.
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
    """`import a.b` has no names; `from .a import b` has level 1."""

    module: str
    names: list[str]
    level: int
    at_top: bool  # it is no part of another statement


class Outline(NamedTuple):
    """Empty for a file that is not valid Python."""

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
    try:
        return _parse(code)
    except (SyntaxError, ValueError):
        pass
    try:
        words = [python, "-I", "-S", __file__]
        done = subprocess.run(words, input=code, capture_output=True, timeout=_LONGEST_PARSE_SECONDS, check=True)
        imports, texts = json.loads(done.stdout)
    except (OSError, subprocess.SubprocessError, ValueError):
        return Outline([], [])
    return Outline([Import(*fields) for fields in imports], texts)


if __name__ == "__main__":
    print(json.dumps(_parse(sys.stdin.buffer.read())))
