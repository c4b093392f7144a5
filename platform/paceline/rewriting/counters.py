"""Find the variable that counts a loop's iterations, or give the loop one."""

import re
from dataclasses import dataclass

import libcst as cst

from paceline.rewriting.parsed import Loop
from paceline.rewriting.source import SourceFile, TextEdits

_RANGE_ARGUMENTS_WITH_STRIDE = 3


@dataclass(frozen=True)
class LoopCounter:
    """A variable that goes up by one in each iteration."""

    name: str
    first: int | None = None  # None if it is not known
    last: str | None = None  # as code; None if it is not known
    text_edits: TextEdits = ()  # that add the variable, if the loop has none


def counter_of(source: SourceFile, loop: Loop) -> LoopCounter | None:
    if isinstance(loop, cst.While):
        return _counter_of_while(source, loop)
    items = loop.iter
    while isinstance(items, cst.Call) and source.qualified_name(items.func).endswith("tqdm") and items.args:
        items = items.args[0].value
    if isinstance(items, cst.Call):
        callee = source.qualified_name(items.func)
        bounds = [source.code(argument.value) for argument in items.args if not argument.keyword]
        has_stride = len(bounds) >= _RANGE_ARGUMENTS_WITH_STRIDE
        if callee.endswith("range") and not has_stride and isinstance(loop.target, cst.Name):
            start, stop = ["0", *bounds][-2:]
            return LoopCounter(loop.target.value, int(start) if start.isdigit() else None, _value_before(stop))
        if callee == "enumerate" and isinstance(loop.target, cst.Tuple):
            return LoopCounter(source.code(loop.target.elements[0].value), 0 if len(items.args) == 1 else None)
    return _added_counter(source, loop)


def _counter_of_while(source: SourceFile, loop: cst.While) -> LoopCounter | None:
    for increment in source.within(loop, cst.AugAssign):
        is_unconditional = source.parent(source.statement_of(increment)) is loop.body
        if is_unconditional and source.code(increment).endswith("+= 1"):
            return LoopCounter(source.code(increment.target))
    return None


def _value_before(stop: str) -> str | None:
    """Return code for `stop - 1`, if `stop` is simple enough to be evaluated in each iteration."""
    if not re.fullmatch(r"[\w. *+]+|len\([\w.]+\)", stop):
        return None
    if stop.isdigit():
        return str(int(stop) - 1)
    if stop.endswith(" + 1"):
        return stop.removesuffix(" + 1")
    return f"{stop} - 1"


def _added_counter(source: SourceFile, loop: cst.For) -> LoopCounter:
    name = source.unused_name("step")
    target = loop.target
    if target.lpar:
        text_edits = source.wrap(target.lpar[0], f"{name}, ", "")
    elif isinstance(target, cst.Tuple):
        text_edits = source.wrap(target, f"{name}, (", ")")
    else:
        text_edits = source.wrap(target, f"{name}, ", "")
    return LoopCounter(name, first=0, text_edits=text_edits + source.wrap(loop.iter, "enumerate(", ")"))
