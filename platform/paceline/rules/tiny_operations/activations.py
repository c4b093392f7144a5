"""Replace an activation that is written out as a formula by torch's single kernel for it."""

import re
from collections.abc import Iterator

import libcst as cst

from paceline.rewriting import Patch, Tier, imports
from paceline.rewriting.parsed import Node
from paceline.rewriting.project import Project, Site

_MIN_SHARE = 0.08  # of the step; fusing a cheaper line gains too little for trials to show

# The patterns have no spaces, and X for the input.
_HALF = r"(?:0\.5\*X|X\*0\.5)\*\(1(?:\.0?)?\+"
_ROOT = r"(?:\w+\.sqrt\(2(?:\.0?)?/\w+\.pi\)|0\.79788\d*)"
_CUBE = r"(?:torch\.pow\(X,3(?:\.0?)?\)|X\.pow\(3(?:\.0?)?\)|X\*\*3|X\*X\*X)"
# Each formula's function in torch.nn.functional, and its `approximate` argument.
_FORMULAS = {
    rf"{_HALF}torch\.tanh\({_ROOT}\*\(X\+0\.044715\*{_CUBE}\)\)\)": ("gelu", "tanh"),
    rf"{_HALF}torch\.erf\(X/(?:\w+\.sqrt\(2(?:\.0?)?\)|1\.41421\d*)\)\)": ("gelu", None),
    r"X\*(?:(?:torch|F)\.sigmoid\(X\)|X\.sigmoid\(\))": ("silu", None),
    r"X\*\(?torch\.tanh\([\w.]+\.softplus\(X\)\)\)?": ("mish", None),
}


def fuse_activations(project: Project) -> Iterator[Patch]:
    account = project.evidence.account
    costly = [row.where for row in account.rows if account.share_at([row.where]) >= _MIN_SHARE]
    for site in project.sites(*costly):
        for expression in site.source.within(site.statement, cst.BinaryOperation):
            if site.source.spans(expression, site.line):
                yield from _fuse(site, expression)


def _fuse(site: Site, expression: Node) -> Iterator[Patch]:
    source = site.source
    code = re.sub(r"\s", "", source.code(expression))
    variable = re.split(r"\W", code.removeprefix("0.5*"))[0]
    formula = re.sub(rf"(?<![\w.]){variable}\b", "X", code)
    for pattern, (function, approximate) in _FORMULAS.items():
        if not re.fullmatch(pattern, formula):
            continue
        functional, text_edits = imports.require_functional(source)
        option = f", approximate={source.quoted(approximate)}" if approximate else ""
        text_edits += source.replace(expression, f"{functional}.{function}({variable}{option})")
        text_edits += imports.drop_if_unused(source, "math", expression)
        yield Patch(f"call torch's {function}", text_edits, site.where, Tier.NUMERICS)
