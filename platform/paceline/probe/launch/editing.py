"""Load the user's files into a trial with its experiments in them.

Patches are text edits, made outside the trial with LibCST. Experiments edit the `ast` here instead, because:
- this parser is the script's own Python's, so `diagnose` works on files that are too new or too large for LibCST;
- skipping a block takes new lines in text, and further causes are sought in a run that has the experiment in it. In
  the tree every statement keeps its line number, and the recording shows the user's own text;
- a framework's function is in none of the user's files, so it has to be wrapped in the process anyway.
"""

import ast
import builtins
import functools
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from typing import Any

from paceline.core.change import Edit, Experiment
from paceline.core.patching import after_import, wrap
from paceline.probe import experiments

_STATEMENTS_WITH_A_VALUE = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Return, ast.Expr)


def install(edits: Sequence[Edit]) -> None:
    """Have the experiments applied to the files and modules that load from here on."""
    experiments.running[:] = [experiments.reuse_for(edit) for edit in edits]
    for edit, reuse in zip(edits, experiments.running, strict=True):
        if edit.function:
            after_import(edit.file, functools.partial(_wrap_method, edit.function, reuse))
    _edit_when_compiled(edits)
    _bypass_bytecode_cache(edits)


def _wrap_method(name: str, reuse: experiments.Reuse, module: Any) -> None:
    class_name, method = name.split(".")
    wrap(getattr(module, class_name), method)(reuse.around)


def _edits_of_file(edits: Sequence[Edit], path: object) -> dict[int, Edit]:
    """Return a file's edits by index. Only the path's end counts: on another node it is under a temporary folder."""
    return {index: edit for index, edit in enumerate(edits) if edit.line and str(path).endswith(edit.file)}


def _edit_when_compiled(edits: Sequence[Edit]) -> None:
    @wrap(builtins, "compile")  # imports, runpy and the launcher all come through here
    def _(original: Any) -> Any:
        def compile(source: Any, filename: Any, mode: str, flags: int = 0, *args: Any, **kwargs: Any) -> Any:
            own_edits = _edits_of_file(edits, filename)
            if own_edits and mode == "exec" and not flags & ast.PyCF_ONLY_AST:
                source = original(source, filename, mode, ast.PyCF_ONLY_AST, dont_inherit=True)
                for index, edit in own_edits.items():
                    apply(source, edit, f"__import__({experiments.__name__!r}, fromlist='_').running[{index}]")
            return original(source, filename, mode, flags, *args, **kwargs)

        return compile


def _bypass_bytecode_cache(edits: Sequence[Edit]) -> None:
    """An edited file must neither be loaded from its .pyc file nor be written to one."""

    @wrap(SourceFileLoader, "get_code")
    def _(original: Any) -> Any:
        def get_code(loader: Any, name: str) -> Any:
            if _edits_of_file(edits, loader.path):
                return loader.source_to_code(loader.get_data(loader.path), loader.path)
            return original(loader, name)

        return get_code


def apply(tree: ast.AST, edit: Edit, reuse: str) -> None:
    """Put an experiment into the tree, if its line has a statement. `reuse` is code that gives the edit's `Reuse`."""
    blocks = _statements_around(tree, edit.line)
    if not blocks:
        return
    statement, *ancestors = reversed(blocks)

    def trains(node: Any) -> bool:
        return any(_spans(node, line) for line in edit.training_lines)

    if edit.experiment == Experiment.MEMOIZE_CALLS:
        _decorate_innermost_function([statement, *ancestors], reuse)
    elif edit.experiment == Experiment.MEMOIZE:
        if _has_value(statement):
            _reuse_value(statement, reuse, _free_variables(statement.value))
    else:
        throttled = experiments.block_to_throttle(statement, ancestors, trains)
        if _has_value(throttled):
            _reuse_value(throttled, reuse, inputs=[])
        elif not trains(throttled):
            _make_skippable(throttled, blocks[throttled], reuse)


def _spans(node: Any, line: int) -> bool:
    return bool(node.lineno <= line <= (node.end_lineno or 0))


def _has_value(statement: Any) -> bool:
    return isinstance(statement, _STATEMENTS_WITH_A_VALUE) and statement.value is not None


def _statements_around(node: ast.AST, line: int) -> dict[Any, list[Any]]:
    """Return the statements that span a line, outermost first, each with the block that holds it."""
    for _, block in ast.iter_fields(node):
        if not isinstance(block, list):
            continue
        for child in block:
            if isinstance(child, (ast.stmt, ast.ExceptHandler)) and _spans(child, line):
                return {child: block, **_statements_around(child, line)}
    return {}


def _parse_at(position: ast.AST, code: str) -> Any:
    """Parse a statement, and give all of it the position of an existing node."""
    statement = ast.parse(code).body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, position)
    return statement


def _decorate_innermost_function(nodes: Sequence[ast.AST], reuse: str) -> None:
    for node in nodes:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            node.decorator_list.append(_parse_at(node, f"{reuse}.around").value)
            return


def _reuse_value(statement: Any, reuse: str, inputs: Sequence[str]) -> None:
    code = f"{reuse}.take() if {reuse}.has({', '.join(inputs)}) else {reuse}.keep()"
    choice = _parse_at(statement.value, code).value
    choice.orelse.args = [statement.value]
    statement.value = choice


def _make_skippable(statement: ast.AST, block: list[Any], reuse: str) -> None:
    choice = _parse_at(statement, f"if {reuse}.has(): {reuse}.take()\nelse: {reuse}.keep()")
    choice.orelse.insert(0, statement)
    block[block.index(statement)] = choice


def _free_variables(expression: ast.AST) -> list[str]:
    mentioned = set()
    bound = set()
    for node in ast.walk(expression):
        if isinstance(node, ast.arg):
            bound.add(node.arg)
        elif isinstance(node, ast.Name):
            mentioned.add(node.id)
            if isinstance(node.ctx, ast.Store):
                bound.add(node.id)
    return sorted(mentioned - bound)
