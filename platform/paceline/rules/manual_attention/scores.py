"""Recognise attention that is written out: scores, scale, mask, softmax and dropout, in that order."""

import re
from dataclasses import dataclass, replace

import libcst as cst

from paceline.rewriting import flow
from paceline.rewriting.parsed import Node
from paceline.rewriting.source import ATOMS, SourceFile

_TRANSPOSED = re.compile(r"(.+)\.(?:transpose\(-[12], ?-[12]\)|mT)", re.DOTALL)
_MINUS_INFINITY = re.compile(r"float\(.-inf.\)|-(float\(.inf.\)|\w+\.inf|1(\.0)?e\+?(9|\d\d))|.*finfo\(.*\)\.min")


@dataclass(frozen=True)
class Scores:
    """The product of queries and keys, and what has been done to it so far. The strings are code."""

    query: str
    key: str
    scale: str | None = None
    mask: str | None = None  # true where attention is allowed
    normalised: bool = False
    dropout: str | None = None
    statements: tuple[Node, ...] = ()  # that did it


class ScoreTracker:
    """Follows scores through the statements of one block."""

    def __init__(self, source: SourceFile) -> None:
        self._source = source
        self._by_variable: dict[str, Scores] = {}

    def advance(self, statement: Node) -> bool:
        """Note a statement that takes scores one stage further, and return whether it does."""
        source = self._source
        parts = flow.simple_statements(source, statement)
        if len(parts) != 1 or not isinstance(parts[0], cst.Assign):
            return False
        name = source.code(parts[0].targets[0].target)
        scores = self.scores_of(parts[0].value)
        if scores is None or not name.isidentifier():
            return False
        only_masks = self._by_variable.get(name) == replace(scores, mask=None)
        if isinstance(statement, cst.If) and not statement.orelse and only_masks:
            scores = replace(scores, mask=f"{scores.mask} if {source.code(statement.test)} else None")
        elif not isinstance(statement, cst.SimpleStatementLine):
            return False
        self._by_variable[name] = replace(scores, statements=(*scores.statements, statement))
        return True

    def forget_changed_by(self, statement: Node) -> None:
        for name in flow.changed(self._source, statement):
            self._by_variable.pop(name, None)

    def scores_of(self, node: Node) -> Scores | None:
        if isinstance(node, cst.Name):
            return self._by_variable.get(node.value)
        for stage in (self._product, self._scaled, self._masked, self._normalised, self._dropped_out):
            scores = stage(node)
            if scores is not None:
                return scores
        return None

    def _product(self, node: Node) -> Scores | None:
        factors = matrix_factors(self._source, node)
        if factors is None:
            return None
        key = _TRANSPOSED.fullmatch(self._source.code(factors[1]))
        return Scores(self._source.code(factors[0]), key[1]) if key else None

    def _scaled(self, node: Node) -> Scores | None:
        if not isinstance(node, cst.BinaryOperation) or not isinstance(node.operator, (cst.Multiply, cst.Divide)):
            return None
        scores = self.scores_of(node.left)
        if scores is None or scores.scale or scores.mask or scores.normalised:
            return None
        if isinstance(node.operator, cst.Divide):
            return replace(scores, scale=f"1 / {_grouped(self._source, node.right)}")
        return replace(scores, scale=self._source.code(node.right))

    def _masked(self, node: Node) -> Scores | None:
        match _operands(self._source, node, "masked_fill"):
            case [inner, hidden, fill] if _MINUS_INFINITY.fullmatch(self._source.code(fill)):
                scores = self.scores_of(inner)
                if scores and not scores.mask and not scores.normalised:
                    return replace(scores, mask=_negated(self._source, hidden))
        return None

    def _normalised(self, node: Node) -> Scores | None:
        match _operands(self._source, node, "softmax"):
            case [inner, dimension] if self._source.code(dimension) == "-1":
                scores = self.scores_of(inner)
                if scores and not scores.normalised:
                    return replace(scores, normalised=True)
        return None

    def _dropped_out(self, node: Node) -> Scores | None:
        if not isinstance(node, cst.Call) or len(node.args) != 1:
            return None
        if not self._source.is_call_to(node, r"self\.\w*drop\w*"):
            return None
        scores = self.scores_of(node.args[0].value)
        if scores is None or not scores.normalised or scores.dropout:
            return None
        layer = self._source.code(node.func)
        return replace(scores, dropout=f"{layer}.p if {layer}.training else 0.0")


def matrix_factors(source: SourceFile, node: Node) -> tuple[Node, Node] | None:
    """Return the two sides of `a @ b`, `matmul` or `bmm`."""
    if isinstance(node, cst.BinaryOperation) and isinstance(node.operator, cst.MatrixMultiply):
        return node.left, node.right
    match _operands(source, node, "matmul|bmm"):
        case [left, right]:
            return left, right
    return None


def _operands(source: SourceFile, node: Node, pattern: str) -> list[Node]:
    """Return a matching call's operands, whether it is written as a function of torch's or as a method."""
    if not isinstance(node, cst.Call) or not source.is_call_to(node, pattern):
        return []
    operands: list[Node] = [argument.value for argument in node.args]
    if isinstance(node.func, cst.Attribute) and not source.qualified_name(node.func).startswith("torch."):
        return [node.func.value, *operands]
    return operands


def _grouped(source: SourceFile, node: Node) -> str:
    if isinstance(node, (*ATOMS, cst.BaseNumber)):
        return source.code(node)
    return f"({source.code(node)})"


def _negated(source: SourceFile, mask: Node) -> str:
    if isinstance(mask, cst.UnaryOperation) and isinstance(mask.operator, cst.BitInvert):
        return _grouped(source, mask.expression)
    if isinstance(mask, cst.Comparison) and isinstance(mask.comparisons[0].operator, cst.Equal):
        return f"{_grouped(source, mask.left)} != {_grouped(source, mask.comparisons[0].comparator)}"
    return f"~{_grouped(source, mask)}"
