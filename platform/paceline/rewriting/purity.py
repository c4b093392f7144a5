"""Whether code gives the same answer each time: it draws no number, and its inputs change only in the set-up."""

import builtins
import re

import libcst as cst

from paceline.rewriting import flow
from paceline.rewriting.project import Project
from paceline.rewriting.source import Node, SourceFile


def _scopes(source: SourceFile, name: str, user: Node) -> list[Node]:
    """The code that runs again and again, and in which this name means the same variable."""
    if (function := source.function(user)) and name in own_names(source, function):
        return []
    functions = [one for one in source.within(source.module, cst.FunctionDef) if one.name.value != "__init__"]
    loops: list[Node] = [one for kind in (cst.For, cst.While) for one in source.within(source.module, kind)]
    return [*(one.body for one in functions if name not in own_names(source, one)), *loops]


def own_names(source: SourceFile, function: cst.FunctionDef) -> set[str]:
    targets = [one.target for one in source.within(function, cst.AssignTarget)]
    targets += [one.target for one in source.within(function, cst.For)]
    bound = {
        name.value
        for one in targets
        if not flow.dotted(one) or isinstance(one, cst.Name)
        for name in source.within(one, cst.Name)
    }
    shared = {one.name.value for line in source.within(function, cst.Global) for one in line.names}
    return (bound - shared - {"self"}) | {one.name.value for one in source.within(function.params, cst.Param)}


def _is_lent_out(project: Project, source: SourceFile, name: str, scope: Node) -> bool:
    """To one of the user's functions, in any file, that writes into the argument."""
    for call in source.within(scope, cst.Call):
        given = [(at, one.keyword) for at, one in enumerate(call.args) if flow.dotted(one.value) == name]
        called = re.split(r"\W", source.name(call.func))[-1]
        for other in project.holding(f"def {called}(") if given else ():
            for function in flow.definitions(other, called):
                own = [one.name.value for one in function.params.params if one.name.value != "self"]
                taken = {word.value if word else own[at] for at, word in given if word or at < len(own)}
                if taken & flow.written_into(other, function.body):
                    return True
    return False


def is_steady(project: Project, source: SourceFile, node: Node) -> bool:
    if flow.is_unsteady(source, node):
        return False
    for part in flow.with_callees(source, node):
        inner = part.body if isinstance(part, cst.FunctionDef) else part
        known = fixed_names(source) | {one.name.value for one in source.within(source.module, cst.ClassDef)}
        called = [source.code(one.func) for one in source.within(inner, cst.Call)]
        # An object that is called may be a network, whose weights anything can change.
        if any(
            re.fullmatch(r"(self\.)?\w+", one) and one not in known and not flow.definitions(source, one)
            for one in called
        ):
            return False
        for name in flow.reads(source, inner) - fixed_names(source):
            if name in flow.mutated(source, source.module) and not _scopes(source, name, inner):
                return False  # an argument, which its caller may know by the same name
            for scope in _scopes(source, name, inner):
                if name in flow.changed(source, scope) or _is_lent_out(project, source, name, scope):
                    return False
            attribute = name.partition(".")[2]  # which other code can set from outside
            change = rf"(\[.*\])?\s*[-+*/]?=(?!=)|\.({flow.MUTATES.pattern})\("
            pattern = re.compile(rf"(?<!self)\.{attribute}({change})".encode())
            if attribute and any(map(pattern.search, project.program.sources.values())):
                return False
    return True


def fixed_names(source: SourceFile) -> set[str]:
    aliases = source.within(source.module, cst.ImportAlias)
    return {one.evaluated_alias or one.evaluated_name.partition(".")[0] for one in aliases} | set(vars(builtins))
