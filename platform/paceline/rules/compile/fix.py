"""Compile the model with torch.compile."""

from collections.abc import Iterable, Iterator

import libcst as cst

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, Tier, flow, imports
from paceline.rewriting.project import Project
from paceline.rewriting.source import SourceFile
from paceline.rules.fix import Fix, patches_for


class CompileFix(Fix):
    """Compiles the model that the optimizer is given; or, for `compile=false`, disables the script's compiling."""

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        if not value:
            return patches_for({"eager": True}, project, where)
        return compile_model(project, mode=value if isinstance(value, str) else None)


def compile_model(project: Project, mode: str | None = None) -> Iterator[Patch]:
    """Compile in place, so that checkpoints keep their keys.

    That does nothing for torch's own Sequential, which is wrapped instead if the script saves nothing.
    """
    found = project.optimized_model()
    if found is None:
        return
    site, model = found
    source = site.source
    options = [f"mode={source.quoted(mode)}"] if mode else []
    saves = project.mentions("state_dict") or project.mentions("save")
    text_edits = source.insert_before(site.statement, f"{model}.compile({', '.join(options)})")
    if _is_sequential(source, model) and not saves:
        torch, text_edits = imports.require(source, "torch")
        text_edits += source.insert_before(site.statement, f"{model} = {torch}.compile({', '.join([model, *options])})")
    summary = " with ".join(["compile the model", *options])
    yield Patch(summary, text_edits, site.where, Tier.BEHAVIOUR, "dropout draws other random numbers", may_round=True)


def _is_sequential(source: SourceFile, model: str) -> bool:
    for assignment in source.within(source.module, cst.Assign):
        if model in flow.assigned(source, assignment) and source.calls(assignment, "Sequential"):
            return True
    return False
