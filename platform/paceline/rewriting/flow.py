"""Data flow by name: which variables a piece of code reads and changes. In doubt, a variable counts as changed.

An attribute of `self` is a variable of its own, named like `self.table`.
"""

import re
from collections.abc import Iterable

import libcst as cst

from paceline.rewriting.parsed import Node
from paceline.rewriting.source import SourceFile

MUTATING_METHOD = re.compile(
    r"(?!__)\w*[a-z]_|append|extend|insert|add|update|pop\w*|remove|discard|clear|sort|reverse|shuffle|fill|put|step"
    r"|train|eval|fit|partial_fit|reset|seek|read\w*|write\w*|send|(set|load|add|register)_\w+"
    r"|(named_)?parameters|state_dict"  # whoever takes the weights may write to them
)
_RANK_WORDS = re.compile(r"rank|master|main|chief|leader|global_zero|process_index", re.IGNORECASE)
_MAX_ASSIGNMENT_HOPS = 4  # no script hands a value on more often


def variable_of(node: Node) -> str | None:
    """Return the variable that an expression reaches into: `self.rows` for `self.rows[3].data`."""
    if isinstance(node, cst.Name):
        return node.value
    if isinstance(node, cst.Attribute) and isinstance(node.value, cst.Name) and node.value.value == "self":
        return f"self.{node.attr.value}"
    if isinstance(node, (cst.Attribute, cst.Subscript, cst.StarredElement)):
        return variable_of(node.value)
    return None


def mentions(source: SourceFile, node: Node) -> list[tuple[str, Node]]:
    """Return each occurrence of a variable, as its name and its node. Attributes and keywords are no variables."""
    found: list[tuple[str, Node]] = []
    for name in source.within(node, cst.Name):
        parent = source.parent(name)
        if name is getattr(parent, "attr", None) or name is getattr(parent, "keyword", None):
            continue
        variable = parent if name.value == "self" and isinstance(parent, cst.Attribute) else name
        found.append((variable_of(variable) or "", variable))
    return found


def mentioned(source: SourceFile, node: Node) -> set[str]:
    return {name for name, _ in mentions(source, node)}


def uses_of(source: SourceFile, variable: str, scope: Node) -> list[Node]:
    return [node for name, node in mentions(source, scope) if name == variable]


def reads(source: SourceFile, *nodes: Node) -> set[str]:
    """Return the variables that the code mentions, less those bound by its own comprehensions and lambdas."""
    names: set[str] = set()
    for node in nodes:
        bound: set[str] = set()
        for comprehension in source.within(node, cst.CompFor):
            bound.update(_target_variables(comprehension.target))
        for function in source.within(node, cst.Lambda):
            bound.update(parameter.name.value for parameter in function.params.params)
        names |= mentioned(source, node) - bound
    return names - {"True", "False", "None"}


def _target_variables(target: Node) -> list[str]:
    if isinstance(target, (cst.Tuple, cst.List)):
        return [name for element in target.elements for name in _target_variables(element.value)]
    name = variable_of(target)
    return [name] if name else []


def assigned(source: SourceFile, *nodes: Node) -> list[str]:
    """Return a variable's name once for each assignment to it or to a part of it."""
    names = []
    for node in nodes:
        for part in source.descendants(node):
            if isinstance(part, (cst.AssignTarget, cst.AugAssign, cst.AnnAssign, cst.For, cst.NamedExpr, cst.Del)):
                names += _target_variables(part.target)
            elif isinstance(part, (cst.AsName, cst.FunctionDef, cst.ClassDef)):
                names += _target_variables(part.name)
    return names


def assigned_anew(source: SourceFile, *statements: Node) -> set[str]:
    """Return the variables that plain assignments among the statements set without reading their old value."""
    names: set[str] = set()
    for statement in statements:
        if isinstance(statement, cst.SimpleStatementLine) and isinstance(statement.body[0], cst.Assign):
            assignment = statement.body[0]
            names |= set(assigned(source, assignment)) - reads(source, assignment.value)
    return names


def assignments_to(source: SourceFile, target: str) -> list[cst.Assign]:
    """Return the file's assignments whose first target is exactly this code."""
    assignments = source.within(source.module, cst.Assign)
    return [assignment for assignment in assignments if source.code(assignment.targets[0].target) == target]


def mutated(source: SourceFile, node: Node) -> set[str]:
    """Return the variables on which a method is called that works in place."""
    names = set()
    for call in source.within(node, cst.Call):
        if isinstance(call.func, cst.Attribute) and MUTATING_METHOD.fullmatch(call.func.attr.value):
            name = variable_of(call.func.value)
            if name:
                names.add(name)
    return names


def changed(source: SourceFile, *nodes: Node) -> set[str]:
    names = set(assigned(source, *nodes))
    for node in nodes:
        names |= mutated(source, node)
    return names


def written_into(source: SourceFile, node: Node) -> set[str]:
    """Return the variables that are changed so that other holders of the object see it, unlike by `name = ...`."""
    names = mutated(source, node)
    for part in source.descendants(node):
        if isinstance(part, cst.AugAssign):
            names.update(_target_variables(part.target))
        if isinstance(part, cst.AssignTarget) and not isinstance(part.target, cst.Name):
            names.update(_target_variables(part.target))
    return names


def simple_statements(source: SourceFile, node: Node) -> list[cst.BaseSmallStatement]:
    """Return the statements that have no block, including those on the same line as an `if`."""
    return [part for part in source.descendants(node) if isinstance(part, cst.BaseSmallStatement)]


def definitions(source: SourceFile, dotted_name: str) -> list[cst.FunctionDef]:
    """Return the file's functions and methods that a call of this name may reach."""
    name = dotted_name.rpartition(".")[2]
    return [function for function in source.within(source.module, cst.FunctionDef) if function.name.value == name]


def with_callees(source: SourceFile, *nodes: Node) -> list[Node]:
    """Return the nodes, and the functions of this file that they may call, directly or not."""
    found = list(nodes)
    for caller in found:  # it grows meanwhile
        for call in source.within(caller, cst.Call):
            found += [function for function in definitions(source, source.code(call.func)) if function not in found]
    return found


def dependents(source: SourceFile, names: Iterable[str], scope: Node) -> set[str]:
    """Return the variables, and all in the scope that are computed from them."""
    found = set(names)
    for _ in range(_MAX_ASSIGNMENT_HOPS):
        for statement in simple_statements(source, scope):
            if reads(source, statement) & found:
                found |= changed(source, statement)
    return found


def conjuncts(test: Node) -> list[Node]:
    """Split a condition at each `and`."""
    if isinstance(test, cst.BooleanOperation) and isinstance(test.operator, cst.And):
        return [*conjuncts(test.left), *conjuncts(test.right)]
    return [test]


def picks_a_rank(source: SourceFile, test: Node) -> bool:
    return _RANK_WORDS.search(source.code(test)) is not None
