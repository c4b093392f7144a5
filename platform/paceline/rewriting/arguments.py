"""Read and set a call's arguments. A value that is kept in a constant or a flag's default is changed there."""

import re
from collections.abc import Iterator

import libcst as cst

from paceline.core.values import Location
from paceline.rewriting import Patch, Tier, flow
from paceline.rewriting.parsed import Node
from paceline.rewriting.project import Project
from paceline.rewriting.source import SourceFile, TextEdits


def find(call: cst.Call, name: str, position: int | None = None) -> cst.Arg | None:
    """Return the argument that is given by this keyword, or else at this position."""
    for argument in call.args:
        if argument.keyword and argument.keyword.value == name:
            return argument
    positional = [argument for argument in call.args if not argument.keyword and not argument.star]
    if position is not None and position < len(positional):
        return positional[position]
    return None


def is_literal(source: SourceFile, node: Node) -> bool:
    return isinstance(node, (cst.BaseNumber, cst.SimpleString)) or source.code(node) in ("True", "False", "None")


def origin_of(project: Project, source: SourceFile, value: Node) -> Node:
    """Return the node to edit for a value: the one literal behind it if nothing else uses that, or else the value."""
    if is_literal(source, value):
        return value
    definitions = _definitions_of(project, source, value)
    code = source.code(value)
    occurrences = [node for node in source.within(source.module, type(value)) if source.code(node) == code]
    expected_occurrences = 2 if isinstance(value, cst.Name) else 1  # a variable also occurs in its assignment
    is_used_once = len(occurrences) == expected_occurrences and len(list(project.files_with(code))) == 1
    if is_used_once and len(definitions) == 1 and is_literal(source, definitions[0]):
        return definitions[0]
    return value


def _definitions_of(project: Project, source: SourceFile, value: Node) -> list[cst.BaseExpression]:
    """Return what may give the value of `NAME`, `args.name` or `config["name"]`."""
    if isinstance(value, cst.Name):
        return [assignment.value for assignment in flow.assignments_to(source, value.value)]
    if isinstance(value, cst.Attribute):
        return _flag_defaults(project, source, value.attr.value)
    if isinstance(value, cst.Subscript):
        key = source.code(value.slice[0].slice)
        return [item.value for item in source.within(source.module, cst.DictElement) if source.code(item.key) == key]
    return []


def _flag_defaults(project: Project, source: SourceFile, name: str) -> list[cst.BaseExpression]:
    flag = re.compile("--" + name.replace("_", "[-_]") + r"\b")
    if any(flag.match(word) for word in project.program.args):
        return []  # the command line overrides the default
    defaults = []
    for call in source.calls(source.module, "add_argument"):
        default = find(call, "default")
        if default and flag.search(source.code(call)):
            defaults.append(default.value)
    return defaults


def assign(
    project: Project, source: SourceFile, call: cst.Call, name: str, text: str, position: int | None = None
) -> TextEdits:
    """Make the call pass `name=text`. There are no edits if it does already, or cannot take another argument."""
    argument = find(call, name, position)
    if argument is None:
        return _add(source, call, f"{name}={text}")
    origin = origin_of(project, source, argument.value)
    if source.code(origin) == text:
        return ()
    return source.replace(origin, text)


def _add(source: SourceFile, call: cst.Call, argument: str) -> TextEdits:
    if not call.args:
        opening = source.code(call).removesuffix(")").rstrip()
        return source.replace(call, f"{opening}{argument})")
    last = call.args[-1]
    if isinstance(last.value, cst.GeneratorExp) and not last.value.lpar:
        return ()
    if _has_one_argument_a_line(source, call):
        return source.insert_after(last.value, f"{argument},", level=last)
    return source.append(last.value, f", {argument}")


def _has_one_argument_a_line(source: SourceFile, call: cst.Call) -> bool:
    last = call.args[-1]
    last_begins_its_line = source.where(last).text.startswith(source.code(last).partition("\n")[0])
    on_separate_lines = len({source.line(argument) for argument in call.args}) == len(call.args)
    closes_on_own_line = source.code(call).rpartition("\n")[2].strip() == ")"
    return last_begins_its_line and on_separate_lines and isinstance(last.comma, cst.Comma) and closes_on_own_line


def drop(source: SourceFile, call: cst.Call, name: str) -> TextEdits:
    """Remove a keyword argument, unless it is the call's first."""
    argument = find(call, name)
    if argument is None or argument is call.args[0]:
        return ()
    previous = call.args[call.args.index(argument) - 1]
    return source.cut(previous.value, argument.value)


def set_at(project: Project, where: Location | None, callee: str, name: str, text: str, tier: Tier) -> Iterator[Patch]:
    """Pass `name=text` in the statement's first call that matches the pattern `callee`."""
    site = project.site(where)
    call = site.first_call(callee) if site else None
    if site is None or call is None:
        return
    text_edits = assign(project, site.source, call, name, text)
    if text_edits:
        yield Patch(f"pass {name}={text}", text_edits, site.where, tier)


def change_in_any_call(
    project: Project, name: str, old: str, new: str, tier: Tier, differs: str = ""
) -> Iterator[Patch]:
    """Yield a patch for each call whose keyword `name` matches the pattern `old`. Write strings in double quotes."""
    for source in project.files_with(name):
        text = source.quoted(new[1:-1]) if new.startswith('"') else new
        for call in source.within(source.module, cst.Call):
            argument = find(call, name)
            if argument is None:
                continue
            origin = origin_of(project, source, argument.value)
            if re.fullmatch(old, source.code(origin).replace("'", '"')):
                yield Patch(f"pass {name}={text}", source.replace(origin, text), source.where(argument), tier, differs)
