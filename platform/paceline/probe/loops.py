"""The loops of a user's file, and the branches in it that run once in so many passes."""

import ast
import contextlib
import functools
import linecache
import re
import warnings
from dataclasses import dataclass
from types import FrameType

_OPTIONS = re.compile(r"args|cfg|conf|opt|flags", re.IGNORECASE)
_HARMLESS_CALL = re.compile(r"len|range|int|max|.*\.get")


@dataclass(frozen=True, eq=False)
class Loop:
    """A `for` or `while` statement."""

    header: range  # of lines, as is the body
    body: range
    items: ast.expr | None


@dataclass(frozen=True, eq=False)
class PeriodicBranch:
    """A test that takes a remainder, as in `if step % 500 == 0` or `is_due = step % 500 == 0`."""

    line: int
    first_line_of_body: int | None  # if it has a body on lines of its own
    moduli: tuple[ast.expr, ...]
    switches: tuple[ast.expr, ...]  # options that it also needs, as in `args.save and ...`


@dataclass(frozen=True)
class LoopOutline:
    """The loops and the periodic branches of one file."""

    loops: tuple[Loop, ...]
    branches: dict[int, PeriodicBranch]  # by line


def _periodic_branch(node: ast.AST) -> PeriodicBranch | None:
    if isinstance(node, ast.If):
        test = node.test
        has_own_lines = node.body[0].lineno > (test.end_lineno or 0)
        body = node.body[0].lineno if has_own_lines else None
    elif isinstance(node, (ast.Assign, ast.Return)) and isinstance(node.value, (ast.Compare, ast.BoolOp)):
        test = node.value
        body = None
    else:
        return None
    moduli = [part.right for part in ast.walk(test) if isinstance(part, ast.BinOp) and isinstance(part.op, ast.Mod)]
    needed = test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else []
    switches = [part for part in needed if isinstance(part, ast.Attribute) and _OPTIONS.search(ast.unparse(part.value))]
    return PeriodicBranch(test.lineno, body, tuple(moduli), tuple(switches)) if moduli else None


@functools.lru_cache(maxsize=256)
def outline_of(file: str) -> LoopOutline:
    loops = []
    branches = {}
    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python has given them already
        for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
            if isinstance(node, (ast.For, ast.While)):
                header = range(node.lineno, max(node.body[0].lineno, node.lineno + 1))
                body = range(node.body[0].lineno, (node.body[-1].end_lineno or 0) + 1)
                loops.append(Loop(header, body, node.iter if isinstance(node, ast.For) else None))
            branch = _periodic_branch(node)
            if branch is not None:
                branches[branch.line] = branch
    return LoopOutline(tuple(loops), branches)


def loops_around(frame: FrameType) -> list[Loop]:
    """The loops around a frame's line, in its own function, innermost first."""
    code = frame.f_code
    found = [loop for loop in outline_of(code.co_filename).loops if frame.f_lineno in loop.body]
    return [loop for loop in reversed(found) if code.co_name == "<module>" or loop.header[0] > code.co_firstlineno]


def value_of(expression: ast.expr, frame: FrameType) -> object:
    """Evaluate an expression in a frame. Raise ValueError if that would call the script's code, or fails."""
    calls = [node.func for node in ast.walk(expression) if isinstance(node, ast.Call)]
    if not all(_HARMLESS_CALL.fullmatch(ast.unparse(called)) for called in calls):
        raise ValueError("it makes a call")
    try:
        return eval(compile(ast.Expression(expression), "<loop>", "eval"), frame.f_globals, frame.f_locals)
    except Exception as error:  # the script's objects can raise anything
        raise ValueError("it fails") from error


def period_of(branch: PeriodicBranch, frame: FrameType) -> int | None:
    """The passes from one run of a branch to the next: 0 if it is turned off, and None if that is not known."""
    with contextlib.suppress(ValueError, OverflowError):
        for switch in branch.switches:
            value = value_of(switch, frame)
            if value is None or value is False:
                return 0
        moduli = [value_of(modulus, frame) or 0 for modulus in branch.moduli]
        numbers = [int(modulus) for modulus in moduli if isinstance(modulus, (int, float))]
        return max(0, *numbers) if len(numbers) == len(moduli) else None
    return None


def length_of(loop: Loop, frame: FrameType) -> int | None:
    """The passes of a loop over a range, a list or a tuple; else None."""
    items = loop.items
    while isinstance(items, ast.Call) and items.args and ast.unparse(items.func).endswith(("enumerate", "tqdm", "zip")):
        items = items.args[0]
    with contextlib.suppress(ValueError):
        value = value_of(items, frame) if items is not None else None
        return len(value) if isinstance(value, (range, list, tuple)) else None
    return None
