"""Register a hook once: before the loop, or with a handle that is removed after use."""

import re
from collections.abc import Iterator

import libcst as cst

from paceline.core.values import Location
from paceline.rewriting import Patch, Tier, flow
from paceline.rewriting.project import Project
from paceline.rewriting.source import Node, SourceFile, TextEdits

_REGISTERS = r"register_\w*hook\w*"
_RUNS_NO_MODULE = "item|float|int|len|sum|mean|min|max|tolist|detach|cpu|numpy"
_ONCE = "the hook runs once in each step, not once for each earlier step too"


def _hoisted(source: SourceFile, statement: Node) -> TextEdits:
    """Out of as many loops as leave what it registers, and on what, the same."""
    unit = statement
    while (
        isinstance(outer := source.parent(source.parent(unit)), (cst.For, cst.If)) and len(source.siblings(unit)) == 1
    ):
        unit = source.statement_of(outer)  # a loop over the layers
    block = source.siblings(unit)
    earlier = block[: block.index(unit)]
    moved = [
        *(one for one in earlier if isinstance(one, cst.FunctionDef) and one.name.value in flow.reads(source, unit)),
        unit,
    ]
    late = {node for one in source.within(unit, cst.Lambda) for _, node in flow.mentions(source, one)}
    needs = {name for name, node in flow.mentions(source, unit) if node not in late}
    needs -= {name for one in moved for name in flow.assigned(source, one)}
    loops = source.loops(unit)
    if not loops or source.parent(unit) is not loops[0].body:
        return ()
    same = [one for one in loops if not needs.intersection(flow.assigned(source, one))]
    if not same:
        return ()
    text = "\n".join(map(source.whole, moved))
    return source.before(same[-1], text) + tuple(one for node in moved for one in source.remove(node))


def _removed_after_use(source: SourceFile, statement: Node, call: cst.Call) -> TextEdits:
    block = source.siblings(statement)
    rest = block[block.index(statement) + 1 :]
    returns = [one for node in rest for one in source.within(node, cst.Return)]
    last = returns and source.statement_of(returns[0]) is rest[-1]
    last = last and source.within(returns[0], cst.Call) == source.calls(returns[0], _RUNS_NO_MODULE)
    used = rest[: -1 if last else None]
    # If nothing here trains, or runs the model that has the hook, this function only sets it up for its caller.
    runs = "backward|fit|train" + (f"|{re.escape(model)}" if (model := flow.dotted(call.func)) else "")
    if (returns and not last) or not any(source.calls(one, runs) for one in used):
        return ()
    line = source.parent(call)
    if isinstance(line, cst.Assign):
        return source.after(used[-1], f"{source.code(line.targets[0].target)}.remove()")
    handle = source.fresh("handle")
    named = source.wrap(call, f"{handle} = ", "")
    return named + source.after(used[-1], f"{handle}.remove()") if isinstance(line, cst.Expr) else ()


def register_once(project: Project, where: Location | None) -> Iterator[Patch]:
    for site in project.at(where):
        source, statement, function = site.source, site.statement, site.source.function(site.statement)
        callers = source.calls(source.module, function.name.value) if function else []
        only_hooks = function and not project.trains(source, function) and not source.within(function, cst.Return)
        for call in site.calls(_REGISTERS)[:1]:
            if text_edits := _hoisted(source, statement):
                summary = "register the hook once, before the loop"
            elif text_edits := _removed_after_use(source, statement, call):
                summary = "remove the hook after use"
            elif len(callers) == 1 and only_hooks:
                summary, text_edits = (
                    "set the hooks up once, before the loop",
                    _hoisted(source, source.statement_of(callers[0])),
                )
            if text_edits:
                yield Patch(summary, text_edits, site.where, Tier.BEHAVIOUR, _ONCE)
