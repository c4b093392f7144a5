"""Name a module as the file does, and add its import where the file would have it."""

import sys

import libcst as cst

from paceline.rewriting.source import Node, SourceFile, TextEdits

_USUAL_NAMES = {"numpy": "np"}


def _module_of(source: SourceFile, statement: Node) -> str | None:
    first = statement.body[0] if isinstance(statement, cst.SimpleStatementLine) else None
    if isinstance(first, cst.Import):
        return source.code(first.names[0].name)
    if isinstance(first, cst.ImportFrom):
        return "." * len(first.relative) + (source.code(first.module) if first.module else "")
    return None


def leading(source: SourceFile) -> list[tuple[Node, str]]:
    """The imports before the first definition or block, each with its module."""
    found: list[tuple[Node, str]] = []
    for statement in source.module.body:
        if isinstance(statement, (cst.FunctionDef, cst.ClassDef, cst.For, cst.While)):
            break
        if module := _module_of(source, statement):
            found.append((statement, module))
    return found


def is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names


def first_code(source: SourceFile) -> Node:
    """After the docstring and any `__future__` import."""
    body = source.module.body[source.module.get_docstring() is not None :]
    return next(one for one in body if _module_of(source, one) != "__future__")


def imported(source: SourceFile, module: str) -> tuple[str, TextEdits]:
    """The name that it goes by, and the splices that make it so."""
    known = [(one, name) for one, name in leading(source) if name != "__future__"]
    for alias in (alias for one, _ in known for line in source.within(one, cst.Import) for alias in line.names):
        if alias.evaluated_name == module or (alias.evaluated_name.startswith(f"{module}.") and not alias.asname):
            return alias.evaluated_alias or module, ()
    name = source.fresh(_USUAL_NAMES.get(module, module))
    text = f"import {module}" + f" as {name}" * (name != module)
    group = [(one, other) for one, other in known if is_standard(other) == is_standard(module)]
    later = [one for one, other in group if other > module or source.within(one, cst.ImportFrom)]
    if later:
        return name, source.before(later[0], text)
    if group:
        return name, source.after(group[-1][0], text)
    if known and not is_standard(module):
        return name, source.after(known[-1][0], f"\n{text}")
    return name, source.before(known[0][0] if known else first_code(source), f"{text}\n")


def functional(source: SourceFile) -> tuple[str, TextEdits]:
    """The same for torch.nn.functional."""
    for line, module in leading(source):
        for alias in source.within(line, cst.ImportAlias):
            if "torch.nn.functional" in (alias.evaluated_name, f"{module}.{alias.evaluated_name}"):
                return alias.evaluated_alias or alias.evaluated_name, ()
    torch, text_edits = imported(source, "torch")
    return f"{torch}.nn.functional", text_edits


def after_imports(source: SourceFile, text: str) -> TextEdits:
    known = leading(source)
    return source.after(known[-1][0], f"\n{text}") if known else source.before(first_code(source), f"{text}\n")


def without_unused(source: SourceFile, name: str, removed: list[Node]) -> TextEdits:
    """Drop the import of a name, if only the removed nodes used it."""
    for line in (one for one in source.module.body if _module_of(source, one)):
        aliases = source.within(line, cst.ImportAlias)
        gone = {one for node in (*removed, line) for one in source.within(node, cst.Name)}
        used = any(one.value == name and one not in gone for one in source.within(source.module, cst.Name))
        if not used and name in (names := [source.code(one) for one in aliases]):
            rest = ", ".join(one for one in names if one != name)
            return source.replace(aliases[0], rest, aliases[-1]) if rest else source.remove(line)
    return ()


def define(source: SourceFile, user: Node, definition: str) -> TextEdits:
    """Put a function or a class above the top-level statement that holds its user."""
    top = [user, *source.around(user)][-2]
    body = source.module.body
    earlier = body[body.index(top) - 1] if body[0] is not top else None
    if earlier is None:
        return source.before(top, f"{definition}\n\n")
    blank = sum(not line.comment for line in getattr(top, "leading_lines", ()))
    return source.after(earlier, f"\n\n{definition}" + "\n" * max(0, 2 - blank))
