"""Load the user's files with a change's edits in them. The syntax tree is edited, so every line keeps its number."""

import ast
import builtins
import functools
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from typing import Any

from paceline.core.change import Edit, Experiment
from paceline.core.patching import after_import, wrap
from paceline.probe import experiments

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_SIMPLE = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Return, ast.Expr)


def install(edits: Sequence[Edit]) -> None:
    experiments.running[:] = map(experiments.Reuse, edits)
    for edit, reuse in zip(edits, experiments.running, strict=True):
        if edit.function:
            after_import(edit.file, functools.partial(_wrap_method, edit.function, reuse))

    def own(path: object) -> list[tuple[int, Edit]]:
        # By its end: on another node the file lies under a temporary folder.
        return [(at, edit) for at, edit in enumerate(edits) if edit.line and str(path).endswith(edit.file)]

    @wrap(builtins, "compile")  # behind imports, runpy and the launcher
    def _(original: Any) -> Any:
        def compile(source: Any, filename: Any, mode: str, flags: int = 0, *args: Any, **kwargs: Any) -> Any:
            if own(filename) and mode == "exec" and not flags & ast.PyCF_ONLY_AST:
                source = original(source, filename, mode, ast.PyCF_ONLY_AST, dont_inherit=True)
                for number, edit in own(filename):
                    apply(source, edit, f"__import__({experiments.__name__!r}, fromlist='_').running[{number}]")
            return original(source, filename, mode, flags, *args, **kwargs)

        return compile

    @wrap(SourceFileLoader, "get_code")  # which would take the compiled file, or write one
    def _(original: Any) -> Any:
        def get_code(loader: Any, name: str) -> Any:
            path = loader.path
            return loader.source_to_code(loader.get_data(path), path) if own(path) else original(loader, name)

        return get_code


def _wrap_method(name: str, reuse: experiments.Reuse, module: Any) -> None:
    kind, method = name.split(".")
    wrap(getattr(module, kind), method)(reuse.around)


def _blocks_around(node: ast.AST, line: int) -> list[tuple[list[Any], Any]]:
    """From the outermost to the statement itself, each with the list that holds it."""
    for _, body in ast.iter_fields(node):
        for child in body if isinstance(body, list) else ():
            if isinstance(child, (ast.stmt, ast.ExceptHandler)) and child.lineno <= line <= (child.end_lineno or 0):
                return [(body, child), *_blocks_around(child, line)]
    return []


def _at(node: Any, code: str) -> Any:
    made = ast.parse(code).body[0]
    for part in ast.walk(made):
        ast.copy_location(part, node)
    return made


def apply(tree: ast.AST, edit: Edit, reuse: str) -> None:
    """`reuse` is code that gives the edit's `Reuse`. If there is no such statement, nothing changes."""
    if not (path := _blocks_around(tree, edit.line)):
        return
    if edit.experiment == Experiment.KEEP_CALLS:
        for function in [node for _, node in path if isinstance(node, _FUNCTIONS)][-1:]:
            function.decorator_list.append(_at(function, f"{reuse}.around").value)
        return
    body, node = path[-1]
    for outer_body, outer in reversed(path[:-1]) if edit.experiment != Experiment.KEEP else ():
        trains = any(outer.lineno <= line <= outer.end_lineno for line in edit.training_lines)
        if trains or isinstance(outer, (*_FUNCTIONS, ast.ClassDef)):
            break
        if isinstance(
            outer, (ast.For, ast.While, ast.With)
        ):  # not `if step % 10`, which may do nothing when its time comes
            body, node = outer_body, outer
    if isinstance(node, _SIMPLE) and node.value is not None:
        inputs = ", ".join(_inputs(node.value)) if edit.experiment == Experiment.KEEP else ""
        choice = _at(node.value, f"{reuse}.take() if {reuse}.has({inputs}) else {reuse}.keep(0)").value
        choice.orelse.args, node.value = [node.value], choice
    elif edit.experiment != Experiment.KEEP and not any(
        node.lineno <= n <= node.end_lineno for n in edit.training_lines
    ):
        choice = body[body.index(node)] = _at(node, f"if {reuse}.has(): {reuse}.take()\nelse: {reuse}.keep()")
        choice.orelse.insert(0, node)


def _inputs(value: ast.AST) -> list[str]:
    parts = list(ast.walk(value))
    bound = {part.arg for part in parts if isinstance(part, ast.arg)}
    bound |= {part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}
    return sorted({part.id for part in parts if isinstance(part, ast.Name)} - bound)
