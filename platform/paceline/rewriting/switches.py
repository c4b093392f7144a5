"""Find and set torch's process-wide switches, such as `torch.set_num_threads(n)` and `cudnn.benchmark`."""

import re
from collections.abc import Iterator

import libcst as cst

from paceline.rewriting import Patch, Tier, arguments, imports
from paceline.rewriting.project import Project
from paceline.rewriting.source import SourceFile


def add_at_start(project: Project, statement: str, summary: str) -> Iterator[Patch]:
    """Add `torch.<statement>` below the imports of the main file."""
    source = project.main_file()
    if source is None:
        return
    torch, text_edits = imports.require(source, "torch")
    text_edits += imports.insert_after_imports(source, f"{torch}.{statement}")
    yield Patch(summary, text_edits, None, Tier.NUMERICS)


def set_by_call(project: Project, function: str, value: object, summary: str) -> Iterator[Patch]:
    """Change the script's last call of `torch.<function>`, or add one if it has none."""
    calls: list[tuple[SourceFile, cst.Call]] = []
    for source in project.files_with(function):
        calls += [(source, call) for call in source.calls(source.module, rf"torch\.{function}")]
    if not calls:
        yield from add_at_start(project, f"{function}({value})", summary)
    for source, call in reversed(calls):
        if call.args:
            origin = arguments.origin_of(project, source, call.args[0].value)
            yield Patch(summary, source.replace(origin, str(value)), source.where(call), Tier.NUMERICS)
            return


def change_assignment(project: Project, switch: str, value: bool, summary: str) -> Patch | None:
    """Change the script's last assignment to a switch such as `cudnn.benchmark`, if it has one."""
    patch = None
    for source in project.files_with(switch.rpartition(".")[2]):
        for assignment in source.within(source.module, cst.Assign):
            if re.search(rf"{re.escape(switch)}$", source.code(assignment.targets[0].target)):
                text_edits = source.replace(assignment.value, str(value))
                patch = Patch(summary, text_edits, source.where(assignment), Tier.NUMERICS)
    return patch
