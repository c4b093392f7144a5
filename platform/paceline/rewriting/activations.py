"""Replace an activation that is written out as a formula by torch's single kernel for it."""

import re
from collections.abc import Iterator

import libcst as cst

from paceline.rewriting import Patch, Tier, imports
from paceline.rewriting.project import Project

_LEAST_SHARE = 0.08
_HALF = r"(?:0\.5\*X|X\*0\.5)\*\(1(?:\.0?)?\+"
_ROOT = r"(?:\w+\.sqrt\(2(?:\.0?)?/\w+\.pi\)|0\.79788\d*)"
_CUBE = r"(?:torch\.pow\(X,3(?:\.0?)?\)|X\.pow\(3(?:\.0?)?\)|X\*\*3|X\*X\*X)"
# With no spaces, and X for the input.
_FORMULAS = {
    rf"{_HALF}torch\.tanh\({_ROOT}\*\(X\+0\.044715\*{_CUBE}\)\)\)": ("gelu", "tanh"),
    rf"{_HALF}torch\.erf\(X/(?:\w+\.sqrt\(2(?:\.0?)?\)|1\.41421\d*)\)\)": ("gelu", None),
    r"X\*(?:(?:torch|F)\.sigmoid\(X\)|X\.sigmoid\(\))": ("silu", None),
    r"X\*\(?torch\.tanh\([\w.]+\.softplus\(X\)\)\)?": ("mish", None),
}


def fuse(project: Project) -> Iterator[Patch]:
    account = project.evidence.account
    for site in project.at(*(row.where for row in account.rows if account.share_at([row.where]) >= _LEAST_SHARE)):
        source = site.source
        for node in (one for one in source.within(site.statement, cst.BinaryOperation) if source.spans(one, site.line)):
            code = re.sub(r"\s", "", source.code(node))
            name = re.match(r"(?:0\.5\*)?(\w*)", code)[1]  # type: ignore[index]
            formula = re.sub(rf"(?<![\w.]){name}\b", "X", code)
            for function, approximate in (fused for one, fused in _FORMULAS.items() if re.fullmatch(one, formula)):
                functional, text_edits = imports.functional(source)
                option = f", approximate={source.quoted(approximate)}" if approximate else ""
                text_edits += source.replace(node, f"{functional}.{function}({name}{option})")
                text_edits += imports.without_unused(source, "math", [node])
                yield Patch(f"call torch's {function}", text_edits, site.where, Tier.NUMERICS)
