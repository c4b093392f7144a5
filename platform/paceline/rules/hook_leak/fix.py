"""Register a hook once: before the loop, or with a handle that is removed after use."""

import re
from collections.abc import Iterable

import libcst as cst

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, Tier, flow
from paceline.rewriting.parsed import Node
from paceline.rewriting.project import Project, Site
from paceline.rewriting.source import SourceFile, TextEdits
from paceline.rules.fix import Fix

_RUNS_NO_MODULE = "item|float|int|len|sum|mean|min|max|tolist|detach|cpu|numpy"
_DIFFERS = "the hook runs once in each step, not once for each earlier step too"


class HookLeakFix(Fix):
    """Offers the first of three forms that fits the code."""

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        site = project.site(where)
        call = site.first_call(r"register_\w*hook\w*") if site else None
        if site is None or call is None:
            return
        forms = {
            "register the hook once, before the loop": _hoist(site.source, site.statement),
            "remove the hook after use": _remove_after_use(site, call),
            "set the hooks up once, before the loop": _hoist_helper_call(project, site),
        }
        for summary, text_edits in forms.items():
            if text_edits:
                yield Patch(summary, text_edits, site.where, Tier.BEHAVIOUR, _DIFFERS)
                return


def _hoist(source: SourceFile, statement: Node) -> TextEdits:
    """Move the registration out of as many loops as leave the hook and its module the same."""
    while isinstance(source.owner(statement), (cst.For, cst.If)) and len(source.siblings(statement)) == 1:
        statement = source.statement_of(source.owner(statement))  # a loop over the layers
    loops = source.loops(statement)
    if not loops or source.parent(statement) is not loops[0].body:
        return ()
    moved: list[Node] = []
    for earlier in source.preceding(statement):
        if isinstance(earlier, cst.FunctionDef) and earlier.name.value in flow.reads(source, statement):
            moved.append(earlier)  # the hook itself
    moved.append(statement)

    # A lambda looks its variables up only when the hook runs.
    in_lambdas = {node for hook in source.within(statement, cst.Lambda) for node in source.descendants(hook)}
    needed = {name for name, node in flow.mentions(source, statement) if node not in in_lambdas}
    needed -= set(flow.assigned(source, *moved))
    invariant_loops = [loop for loop in loops if needed.isdisjoint(flow.assigned(source, loop))]
    if not invariant_loops:
        return ()
    code = "\n".join(map(source.code_with_comment, moved))
    return source.insert_before(invariant_loops[-1], code) + source.remove_all(moved)


def _remove_after_use(site: Site, call: cst.Call) -> TextEdits:
    source = site.source
    users = _statements_before_return(source, source.following(site.statement))
    model = flow.variable_of(call.func)
    runs_the_hook = f"backward|fit|train|{re.escape(model)}" if model else "backward|fit|train"
    if not any(source.calls(statement, runs_the_hook) for statement in users):
        return ()  # this function only sets the hook up for its caller
    holder = source.parent(call)
    if isinstance(holder, cst.Assign):
        return source.insert_after(users[-1], f"{source.code(holder.targets[0].target)}.remove()")
    if isinstance(holder, cst.Expr):
        handle = source.unused_name("handle")
        return source.wrap(call, f"{handle} = ", "") + source.insert_after(users[-1], f"{handle}.remove()")
    return ()


def _statements_before_return(source: SourceFile, statements: list[Node]) -> list[Node]:
    """Leave out a final `return`. Give nothing if a `return` comes earlier, or may still need the hook."""
    returns = [node for statement in statements for node in source.within(statement, cst.Return)]
    if not returns:
        return statements
    is_final = source.statement_of(returns[0]) is statements[-1]
    runs_no_module = all(source.is_call_to(call, _RUNS_NO_MODULE) for call in source.within(returns[0], cst.Call))
    return statements[:-1] if is_final and runs_no_module else []


def _hoist_helper_call(project: Project, site: Site) -> TextEdits:
    """For a function that only registers hooks, and is called in one place."""
    source = site.source
    helper = source.function(site.statement)
    if helper is None or project.trains(source, helper) or source.contains(helper, cst.Return):
        return ()
    calls = source.calls(source.module, helper.name.value)
    if len(calls) != 1:
        return ()
    return _hoist(source, source.statement_of(calls[0]))
