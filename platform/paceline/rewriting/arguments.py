"""Read and set a call's arguments, at the constant or the flag's default if that is where the value is kept."""

import re
from collections.abc import Iterator

import libcst as cst

from paceline.core.values import Location
from paceline.rewriting import Patch, Tier
from paceline.rewriting.project import Project
from paceline.rewriting.source import Node, SourceFile, TextEdits


def given(call: cst.Call, name: str, position: int | None = None) -> cst.Arg | None:
    plain = [one for one in call.args if not one.keyword and not one.star]
    named = (one for one in call.args if one.keyword and one.keyword.value == name)
    return next(named, plain[position] if position is not None and position < len(plain) else None)


def is_literal(source: SourceFile, node: Node) -> bool:
    return isinstance(node, (cst.BaseNumber, cst.SimpleString)) or source.code(node) in ("True", "False", "None")


def literal_behind(project: Project, source: SourceFile, value: Node) -> Node | None:
    """The literal that gives a value, if nothing else depends on that."""
    if is_literal(source, value):
        return value
    code, module, found = source.code(value), source.module, []
    if isinstance(value, cst.Name):
        assignments = source.within(module, cst.Assign)
        found = [one.value for one in assignments if source.code(one.targets[0].target) == code]
    elif isinstance(value, cst.Attribute):
        flag = re.compile("--" + value.attr.value.replace("_", "[-_]") + r"\b")
        if not any(map(flag.match, project.program.args)):
            options = [one for one in source.calls(module, "add_argument") if flag.search(source.code(one))]
            found = [default.value for one in options if (default := given(one, "default"))]
    elif isinstance(value, cst.Subscript):
        key = source.code(value.slice[0].slice)
        found = [one.value for one in source.within(module, cst.DictElement) if source.code(one.key) == key]
    uses = [one for one in source.within(module, type(value)) if source.code(one) == code]
    alone = len(uses) == 1 + isinstance(value, cst.Name) and len(list(project.holding(code))) == 1
    return found[0] if alone and len(found) == 1 and is_literal(source, found[0]) else None


def assign(
    project: Project, source: SourceFile, call: cst.Call, name: str, text: str, position: int | None = None
) -> TextEdits:
    if (own := given(call, name, position)) is not None:
        target = literal_behind(project, source, own.value) or own.value
        return () if source.code(target) == text else source.replace(target, text)
    if not call.args:
        return source.replace(call, f"{source.code(call)[:-1].rstrip()}{name}={text})")
    last = call.args[-1]
    if isinstance(last.value, cst.GeneratorExp) and not last.value.lpar:
        return ()
    begins_line = source.where(last).text.startswith(source.code(last).partition("\n")[0])
    alone = begins_line and len({source.line(one) for one in call.args}) == len(call.args)
    if alone and isinstance(last.comma, cst.Comma) and source.code(call).rpartition("\n")[2].strip() == ")":
        return source.after(last.value, f"{name}={text},", level=last)
    return source.wrap(last.value.rpar[-1] if last.value.rpar else last.value, "", f", {name}={text}")


def drop(source: SourceFile, call: cst.Call, name: str) -> TextEdits:
    own = given(call, name)
    at = call.args.index(own) if own else 0
    return source.cut(call.args[at - 1].value, own.value) if own and at else ()


def set_at(
    project: Project, where: Location | None, pattern: str, name: str, text: str, allowed: Tier, differs: str = ""
) -> Iterator[Patch]:
    """In the call of that name in the statement."""
    for site in project.at(where):
        for call in site.calls(pattern)[:1]:
            if text_edits := assign(project, site.source, call, name, text):
                yield Patch(f"pass {name}={text}", text_edits, site.where, allowed, differs)


def change_everywhere(
    project: Project, name: str, old: str, new: str, allowed: Tier, differs: str = ""
) -> Iterator[Patch]:
    """In whichever call has that argument, with a value that matches `old`."""
    for source in project.holding(name):
        for call in source.within(source.module, cst.Call):
            if (own := given(call, name)) is None:
                continue
            value = literal_behind(project, source, own.value) or own.value
            text = source.quoted(new[1:-1]) if new[0] == '"' else new
            if re.fullmatch(old, source.code(value).replace("'", '"')):
                yield Patch(f"pass {name}={text}", source.replace(value, text), source.where(own), allowed, differs)
