"""Replace attention that is written out (scores, scale, mask, softmax, dropout, product) by torch's fused call."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import libcst as cst

from paceline.rewriting import Patch, Tier, flow, imports
from paceline.rewriting.project import Project
from paceline.rewriting.source import Node, SourceFile

_WIDTH = 100
_TRANSPOSED = re.compile(r"(.+)\.(?:transpose\(-[12], ?-[12]\)|mT)", re.DOTALL)
_VERY_LOW = re.compile(r"float\(.-inf.\)|-(float\(.inf.\)|\w+\.inf|1(\.0)?e\+?(9|\d\d))|.*finfo\(.*\)\.min")


@dataclass(frozen=True)
class _Scores:
    """What has been done so far, as code."""

    query: str
    key: str
    scale: str = "1"
    mask: str | None = None
    normalised: bool = False
    dropout: str | None = None
    statements: tuple[Node, ...] = ()  # that did it


def _grouped(source: SourceFile, node: Node) -> str:
    plain = isinstance(node, (cst.Name, cst.Attribute, cst.Call, cst.Subscript, cst.BaseNumber))
    return source.code(node) if plain else f"({source.code(node)})"


def _operands(source: SourceFile, node: Node, pattern: str) -> list[Node]:
    """Of a call, whether as a function of torch's or as a method."""
    if not isinstance(node, cst.Call) or node not in source.calls(node, pattern):
        return []
    method = isinstance(node.func, cst.Attribute) and not source.name(node.func).startswith("torch.")
    return [*([node.func.value] if method else []), *(one.value for one in node.args)]  # type: ignore[attr-defined]


def _factors(source: SourceFile, node: Node) -> list[Node]:
    if isinstance(node, cst.BinaryOperation) and isinstance(node.operator, cst.MatrixMultiply):
        return [node.left, node.right]
    return _operands(source, node, "matmul|bmm")


def _kept(source: SourceFile, hidden: Node) -> str:
    """The fused call's mask is true where attention is allowed."""
    if isinstance(hidden, cst.UnaryOperation) and isinstance(hidden.operator, cst.BitInvert):
        return _grouped(source, hidden.expression)
    if isinstance(hidden, cst.Comparison) and isinstance(hidden.comparisons[0].operator, cst.Equal):
        return f"{_grouped(source, hidden.left)} != {_grouped(source, hidden.comparisons[0].comparator)}"
    return f"~{_grouped(source, hidden)}"


def _follow(source: SourceFile, node: Node, known: dict[str, _Scores]) -> _Scores | None:
    if isinstance(node, cst.Name):
        return known.get(node.value)
    if len(factors := _factors(source, node)) == 2:
        key = _TRANSPOSED.fullmatch(source.code(factors[1]))
        return key and _Scores(source.code(factors[0]), key[1])
    if isinstance(node, cst.BinaryOperation) and isinstance(node.operator, (cst.Multiply, cst.Divide)):
        so_far, divides = _follow(source, node.left, known), isinstance(node.operator, cst.Divide)
        if so_far is None or so_far.scale != "1" or so_far.mask or so_far.normalised:
            return None
        return replace(so_far, scale=f"1 / {_grouped(source, node.right)}" if divides else source.code(node.right))
    if len(given := _operands(source, node, "masked_fill")) == 3 and (so_far := _follow(source, given[0], known)):
        fits = _VERY_LOW.fullmatch(source.code(given[2])) and not (so_far.mask or so_far.normalised)
        return replace(so_far, mask=_kept(source, given[1])) if fits else None
    if len(given := _operands(source, node, "softmax")) == 2 and (so_far := _follow(source, given[0], known)):
        return replace(so_far, normalised=True) if source.code(given[1]) == "-1" and not so_far.normalised else None
    if isinstance(node, cst.Call) and len(node.args) == 1 and node in source.calls(node, r"self\.\w*drop\w*"):
        so_far, layer = _follow(source, node.args[0].value, known), source.code(node.func)
        if so_far and so_far.normalised and not so_far.dropout:
            return replace(so_far, dropout=f"{layer}.p if {layer}.training else 0.0")
    return None


def _step(source: SourceFile, statement: Node, known: dict[str, _Scores]) -> tuple[str, _Scores] | None:
    """The variable that this statement takes one step further."""
    lines = flow.steps_in(source, statement)
    if len(lines) != 1 or not isinstance(line := lines[0], cst.Assign):
        return None
    name, found = source.code(line.targets[0].target), _follow(source, line.value, known)
    if found is None or not name.isidentifier():
        return None
    if isinstance(statement, cst.If) and not statement.orelse and known.get(name) == replace(found, mask=None):
        found = replace(found, mask=f"{found.mask} if {source.code(statement.test)} else None")
    elif not isinstance(statement, cst.SimpleStatementLine):
        return None
    return name, replace(found, statements=(*found.statements, statement))


def _fused(source: SourceFile, product: Node, scores: _Scores, value: Node) -> Patch | None:
    last, scope = source.statement_of(product), source.function(product) or source.module
    names = {name for one in scores.statements for name in flow.assigned(source, one)}
    inside = (*scores.statements, product)
    for name, node in flow.mentions(source, scope):
        own = any(one in inside for one in source.around(node)) or isinstance(source.parent(node), cst.AssignTarget)
        if name in names and not own:
            return None  # the weights are returned or shown, and the fused call has none to give
    block = source.siblings(last)
    between = [
        one for one in block[block.index([*scores.statements, last][0]) : block.index(last)] if one not in inside
    ]
    needed = {name for one in scores.statements for name in flow.reads(source, one)}
    if any(flow.changed(source, one) & needed for one in between):
        return None
    options = {
        "attn_mask": scores.mask,
        "dropout_p": scores.dropout,
        "scale": scores.scale.replace("1", "1.0", scores.scale == "1"),
    }
    given = [
        scores.query,
        scores.key,
        source.code(value),
        *(f"{name}={text}" for name, text in options.items() if text),
    ]
    functional, text_edits = imports.functional(source)
    call = f"{functional}.scaled_dot_product_attention("
    text = call + ", ".join(given) + ")"
    if len(source.where(last).text) - len(source.code(product)) + len(text) > _WIDTH:
        text = source.block(call, *(f"{one}," for one in given)) + "\n)"
    text_edits += source.replace(product, text) + tuple(
        one for line in scores.statements for one in source.remove(line)
    )
    tier, differs = (Tier.BEHAVIOUR, "dropout draws other random numbers") if scores.dropout else (Tier.NUMERICS, "")
    return Patch("call scaled_dot_product_attention", text_edits, source.where(last), tier, differs, may_round=True)


def fuse(project: Project) -> Iterator[Patch]:
    """Wherever the training spends time in it."""
    rows = project.evidence.account.rows
    for site in project.at(*(row.where for row in rows if row.where and "softmax" in row.where.text)):
        source, known = site.source, dict[str, _Scores]()
        for statement in source.siblings(site.statement):
            if step := _step(source, statement, known):
                known[step[0]] = step[1]
                continue
            for node in source.within(statement, Node) if isinstance(statement, cst.SimpleStatementLine) else ():  # type: ignore[type-abstract]
                if len(factors := _factors(source, node)) == 2 and (scores := _follow(source, factors[0], known)):
                    yield from filter(None, [scores.normalised and _fused(source, node, scores, factors[1])])
            known = {name: one for name, one in known.items() if name not in flow.changed(source, statement)}
