"""Which names a piece of code reads and changes. A name is dotted, as in `self.table`. In doubt, it is changed."""

import re
from collections.abc import Iterable

import libcst as cst

from paceline.rewriting.source import Node, SourceFile

MUTATES = re.compile(
    r"(?!__)\w*[a-z]_|append|extend|insert|add|update|pop\w*|remove|discard|clear|sort|reverse|shuffle|fill|put|step"
    r"|train|eval|fit|partial_fit|reset|seek|read\w*|write\w*|send|(set|load|add|register)_\w+"
    r"|(named_)?parameters|state_dict"  # whoever takes the weights may write to them
)
_UNSTEADY = re.compile(
    r"random|rng|\b(rand\w*|normal_?|uniform_?|bernoulli|multinomial|dropout\w*|r?sample|choices?|shuffle|permutation"
    r"|augment\w*|\w*transforms?|noise|next|iter|time|perf_counter|now|today|uuid\w*|input|empty\w*)\b",
    re.IGNORECASE,
)


def dotted(node: Node) -> str | None:
    """The variable that an expression such as `self.rows[3].data` reaches into."""
    if isinstance(node, cst.Name):
        return node.value
    if isinstance(node, cst.Attribute) and isinstance(node.value, cst.Name) and node.value.value == "self":
        return f"self.{node.attr.value}"
    return dotted(node.value) if isinstance(node, (cst.Attribute, cst.Subscript, cst.StarredElement)) else None


def mentions(source: SourceFile, node: Node) -> list[tuple[str, Node]]:
    """Each variable in it, with its node. Attributes and keywords are none."""
    found: list[tuple[str, Node]] = []
    for name in source.within(node, cst.Name):
        parent = source.parent(name)
        if name is not getattr(parent, "attr", None) and name is not getattr(parent, "keyword", None):
            whole = parent if name.value == "self" and isinstance(parent, cst.Attribute) else name
            found.append((dotted(whole) or "", whole))
    return found


def reads(source: SourceFile, node: Node) -> set[str]:
    own = [one.target for one in source.within(node, cst.CompFor)]
    own += [one.name for function in source.within(node, cst.Lambda) for one in function.params.params]
    names = {name for name, _ in mentions(source, node)} - {name for one in own for name in _targets(one)}
    return names - {"True", "False", "None"}


def _targets(node: Node) -> list[str]:
    if isinstance(node, (cst.Tuple, cst.List)):
        return [name for one in node.elements for name in _targets(one.value)]
    return [name] if (name := dotted(node)) else []


def assigned(source: SourceFile, node: Node) -> list[str]:
    """Once for each assignment, whether to the variable or to a part of it."""
    kinds = (cst.AssignTarget, cst.AugAssign, cst.AnnAssign, cst.For, cst.NamedExpr, cst.Del)
    parts = source.within(node, Node)  # type: ignore[type-abstract]
    targets: list[Node] = [one.target for one in parts if isinstance(one, kinds)]
    targets += [one.name for one in parts if isinstance(one, (cst.AsName, cst.FunctionDef, cst.ClassDef))]
    return [name for one in targets for name in _targets(one)]


def mutated(source: SourceFile, node: Node) -> set[str]:
    """In place, by a method."""
    methods = [one.func for one in source.within(node, cst.Call) if isinstance(one.func, cst.Attribute)]
    return {name for one in methods if MUTATES.fullmatch(one.attr.value) and (name := dotted(one.value))}


def changed(source: SourceFile, node: Node) -> set[str]:
    return {*assigned(source, node), *mutated(source, node)}


def written_into(source: SourceFile, node: Node) -> set[str]:
    """Changed so that other holders of the same object see it, unlike by `name = ...`."""
    targets = [one.target for one in source.within(node, cst.AssignTarget) if not isinstance(one.target, cst.Name)]
    targets += [one.target for one in source.within(node, cst.AugAssign)]
    return {name for one in targets for name in _targets(one)} | mutated(source, node)


def steps_in(source: SourceFile, node: Node) -> list[cst.BaseSmallStatement]:
    """Its simple statements, also those that follow an `if` on the same line."""
    return source.within(node, cst.BaseSmallStatement)  # type: ignore[type-abstract]


def definitions(source: SourceFile, name: str) -> list[cst.FunctionDef]:
    return [one for one in source.within(source.module, cst.FunctionDef) if one.name.value == name.rpartition(".")[2]]


def with_callees(source: SourceFile, node: Node) -> list[Node]:
    """It, and the functions of this file that it may call."""
    found = [node]
    for one in found:
        called = (source.code(call.func) for call in source.within(one, cst.Call))
        found += [
            each for each in dict.fromkeys(d for n in called for d in definitions(source, n)) if each not in found
        ]
    return found


def is_unsteady(source: SourceFile, node: Node) -> bool:
    """Whether it may draw a number, read a clock or advance an iterator."""
    calls = [call for one in with_callees(source, node) for call in source.within(one, cst.Call)]
    return any(_UNSTEADY.search(source.name(call.func)) for call in calls)


def dependents(source: SourceFile, names: Iterable[str], scope: Node) -> set[str]:
    """Those names, and all that are assigned from them."""
    found = set(names)
    for _ in range(4):  # no script hands a value on more often
        for line in steps_in(source, scope):
            found |= changed(source, line) if reads(source, line) & found else set()
    return found


def conjuncts(test: Node) -> list[Node]:
    """The conditions that `and` joins."""
    joined = isinstance(test, cst.BooleanOperation) and isinstance(test.operator, cst.And)
    return [*conjuncts(test.left), *conjuncts(test.right)] if joined else [test]  # type: ignore[attr-defined]


def picks_a_rank(source: SourceFile, test: Node) -> bool:
    return bool(re.search(r"rank|master|main|chief|leader|global_zero|process_index", source.code(test), re.IGNORECASE))
