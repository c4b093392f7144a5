"""Whether code is pure: it draws no random number, and its inputs change only during the script's set-up."""

import builtins
import re

import libcst as cst

from paceline.rewriting import flow
from paceline.rewriting.parsed import Loop, Node
from paceline.rewriting.project import Project
from paceline.rewriting.source import SourceFile

# Names of calls that may draw a number, read a clock or advance an iterator.
_IMPURE_CALL = re.compile(
    r"random|rng|\b(rand\w*|normal_?|uniform_?|bernoulli|multinomial|dropout\w*|r?sample|choices?|shuffle|permutation"
    r"|augment\w*|\w*transforms?|noise|next|iter|time|perf_counter|now|today|uuid\w*|input|empty\w*)\b",
    re.IGNORECASE,
)


def is_pure(project: Project, source: SourceFile, node: Node) -> bool:
    """Whether the code, with the functions of its file that it calls, gives the same value each time."""
    parts = flow.with_callees(source, node)
    if any(_has_impure_call(source, part) for part in parts):
        return False
    for part in parts:
        body = part.body if isinstance(part, cst.FunctionDef) else part
        if _calls_an_object(source, body):
            return False
        inputs = flow.reads(source, body) - constant_names(source)
        if any(_may_change(project, source, name, body) for name in inputs):
            return False
    return True


def constant_names(source: SourceFile) -> set[str]:
    """Return the imported names and the builtins."""
    names = set(vars(builtins))
    for alias in source.within(source.module, cst.ImportAlias):
        names.add(alias.evaluated_alias or alias.evaluated_name.partition(".")[0])
    return names


def local_names(source: SourceFile, function: cst.FunctionDef) -> set[str]:
    """Return a function's parameters and local variables."""
    names: set[str] = set()
    for part in source.descendants(function):
        if isinstance(part, (cst.AssignTarget, cst.For)):
            is_unpacking = not flow.variable_of(part.target)
            if is_unpacking or isinstance(part.target, cst.Name):
                names.update(name.value for name in source.within(part.target, cst.Name))
    for declaration in source.within(function, cst.Global):
        names -= {item.name.value for item in declaration.names}
    names.discard("self")
    return names | {parameter.name.value for parameter in source.within(function.params, cst.Param)}


def _has_impure_call(source: SourceFile, node: Node) -> bool:
    return any(_IMPURE_CALL.search(source.qualified_name(call.func)) for call in source.within(node, cst.Call))


def _calls_an_object(source: SourceFile, node: Node) -> bool:
    """An object that is called may be a network, whose weights anything can change."""
    classes = {definition.name.value for definition in source.within(source.module, cst.ClassDef)}
    known = constant_names(source) | classes
    for call in source.within(node, cst.Call):
        callee = source.code(call.func)
        if re.fullmatch(r"(self\.)?\w+", callee) and callee not in known and not flow.definitions(source, callee):
            return True
    return False


def _may_change(project: Project, source: SourceFile, name: str, reader: Node) -> bool:
    scopes = _repeated_scopes(source, name, reader)
    if not scopes and name in flow.mutated(source, source.module):
        return True  # an argument, which the caller may know by the same name
    for scope in scopes:
        if name in flow.changed(source, scope) or _is_passed_to_a_writer(project, source, name, scope):
            return True
    attribute = name.partition(".")[2]
    return bool(attribute) and _is_set_from_outside(project, attribute)


def _repeated_scopes(source: SourceFile, name: str, reader: Node) -> list[Node]:
    """Return the code that runs again and again, and in which the name means the same variable as in `reader`."""
    own_function = source.function(reader)
    if own_function and name in local_names(source, own_function):
        return []
    scopes: list[Node] = [node for node in source.descendants(source.module) if isinstance(node, Loop)]
    for function in source.within(source.module, cst.FunctionDef):
        if function.name.value != "__init__" and name not in local_names(source, function):
            scopes.append(function.body)
    return scopes


def _is_passed_to_a_writer(project: Project, source: SourceFile, name: str, scope: Node) -> bool:
    """Whether the variable goes to a function of the user's, in any file, that writes into that argument."""
    for call in source.within(scope, cst.Call):
        if not any(flow.variable_of(argument.value) == name for argument in call.args):
            continue
        callee = re.split(r"\W", source.qualified_name(call.func))[-1]
        for other_file in project.files_with(f"def {callee}("):
            for function in flow.definitions(other_file, callee):
                if _parameters_given(name, call, function) & flow.written_into(other_file, function.body):
                    return True
    return False


def _parameters_given(name: str, call: cst.Call, function: cst.FunctionDef) -> set[str]:
    """Return the function's parameters that receive the variable in this call."""
    positional = [parameter.name.value for parameter in function.params.params if parameter.name.value != "self"]
    parameters = set()
    for position, argument in enumerate(call.args):
        if flow.variable_of(argument.value) != name:
            continue
        if argument.keyword:
            parameters.add(argument.keyword.value)
        elif position < len(positional):
            parameters.add(positional[position])
    return parameters


def _is_set_from_outside(project: Project, attribute: str) -> bool:
    """Whether any file assigns or mutates this attribute on something other than `self`."""
    change = rf"(\[.*\])?\s*[-+*/]?=(?!=)|\.({flow.MUTATING_METHOD.pattern})\("
    pattern = re.compile(rf"(?<!self)\.{attribute}({change})".encode())
    return any(pattern.search(content) for content in project.program.sources.values())
