"""The loops of a user's file, and the branches in it that run once in so many passes."""

import ast
import contextlib
import functools
import linecache
import warnings
from dataclasses import dataclass
from types import FrameType


@dataclass(frozen=True, eq=False)
class Loop:
    """A `for` or `while` statement."""

    header: range  # of lines, as is the body
    body: range
    items: ast.expr | None


@dataclass(frozen=True, eq=False)
class PeriodicBranch:
    """An `if` whose test takes a remainder, as in `step % 500 == 0`."""

    line: int
    first_line_of_body: int
    modulus: ast.expr


@dataclass(frozen=True)
class Outline:
    """Those of one file."""

    loops: tuple[Loop, ...]
    branches: dict[int, PeriodicBranch]  # by line


@functools.lru_cache(maxsize=256)
def outline_of(file: str) -> Outline:
    loops, branches = [], {}
    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python has given them already
        for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
            if isinstance(node, (ast.For, ast.While)):
                header = range(node.lineno, max(node.body[0].lineno, node.lineno + 1))
                body = range(node.body[0].lineno, (node.body[-1].end_lineno or 0) + 1)
                loops.append(Loop(header, body, node.iter if isinstance(node, ast.For) else None))
            elif isinstance(node, ast.If):
                for part in ast.walk(node.test):
                    if isinstance(part, ast.BinOp) and isinstance(part.op, ast.Mod):
                        branches[node.test.lineno] = PeriodicBranch(node.test.lineno, node.body[0].lineno, part.right)
    return Outline(tuple(loops), branches)


def loops_around(frame: FrameType) -> list[Loop]:
    """In the frame's own function, innermost first."""
    code = frame.f_code
    found = [loop for loop in outline_of(code.co_filename).loops if frame.f_lineno in loop.body]
    return [loop for loop in reversed(found) if code.co_name == "<module>" or loop.header[0] > code.co_firstlineno]


def value_of(expression: ast.expr, frame: FrameType) -> object:
    """Raises ValueError if that would call the script's code, or fails."""
    calls = [node.func for node in ast.walk(expression) if isinstance(node, ast.Call)]
    if not all(isinstance(called, ast.Name) and called.id in ("len", "range", "int", "max") for called in calls):
        raise ValueError("it makes a call")
    try:
        return eval(compile(ast.Expression(expression), "<loop>", "eval"), frame.f_globals, frame.f_locals)
    except Exception as error:  # the script's objects can raise anything
        raise ValueError("it fails") from error


def length_of(loop: Loop, frame: FrameType) -> int | None:
    items = loop.items
    while isinstance(items, ast.Call) and items.args and ast.unparse(items.func).endswith(("enumerate", "tqdm", "zip")):
        items = items.args[0]
    with contextlib.suppress(ValueError):
        value = value_of(items, frame) if items is not None else None
        return len(value) if isinstance(value, (range, list, tuple)) else None
    return None
