"""Replace attention that is written out by torch's fused `scaled_dot_product_attention`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import libcst as cst

from paceline.rewriting import Patch, Tier, flow, imports
from paceline.rewriting.parsed import Node
from paceline.rewriting.project import Project
from paceline.rewriting.source import SourceFile
from paceline.rules.fix import Fix
from paceline.rules.manual_attention.scores import Scores, ScoreTracker, matrix_factors

_MAX_LINE_CHARACTERS = 100  # a longer call gets a line for each argument


class ManualAttentionFix(Fix):
    """Looks at each block in which the training spends time on a softmax."""

    def improvements(self, project: Project) -> Iterable[Patch]:
        rows = project.evidence.account.rows
        for site in project.sites(*(row.where for row in rows if row.where and "softmax" in row.where.text)):
            tracker = ScoreTracker(site.source)
            for statement in site.source.siblings(site.statement):
                if tracker.advance(statement):
                    continue
                if isinstance(statement, cst.SimpleStatementLine):
                    yield from _fuse_products(site.source, statement, tracker)
                tracker.forget_changed_by(statement)


def _fuse_products(source: SourceFile, statement: Node, tracker: ScoreTracker) -> Iterator[Patch]:
    """Yield a patch for each product of attention weights and values in the statement."""
    for product in source.descendants(statement):
        factors = matrix_factors(source, product)
        if factors is None:
            continue
        weights, values = factors
        scores = tracker.scores_of(weights)
        if scores is None or not scores.normalised:
            continue
        if not _weights_are_used_elsewhere(source, product, scores) and not _inputs_change(source, statement, scores):
            yield _fused_call(source, product, scores, values)


def _weights_are_used_elsewhere(source: SourceFile, product: Node, scores: Scores) -> bool:
    """If the weights are returned or shown, the fused call has none to give."""
    names = flow.assigned(source, *scores.statements)
    for name, node in flow.mentions(source, source.function(product) or source.module):
        if name not in names or isinstance(source.parent(node), cst.AssignTarget):
            continue
        if not any(source.is_inside(node, part) for part in (*scores.statements, product)):
            return True
    return False


def _inputs_change(source: SourceFile, last: Node, scores: Scores) -> bool:
    """The fused call reads its inputs only in the last statement, so none may change on the way there."""
    if not scores.statements:
        return False
    earlier = source.preceding(last)
    between = [node for node in earlier[earlier.index(scores.statements[0]) :] if node not in scores.statements]
    return bool(flow.changed(source, *between) & flow.reads(source, *scores.statements))


def _fused_call(source: SourceFile, product: Node, scores: Scores, values: Node) -> Patch:
    given = [scores.query, scores.key, source.code(values)]
    if scores.mask:
        given.append(f"attn_mask={scores.mask}")
    if scores.dropout:
        given.append(f"dropout_p={scores.dropout}")
    given.append(f"scale={scores.scale or '1.0'}")

    where = source.where(source.statement_of(product))
    functional, text_edits = imports.require_functional(source)
    opening = f"{functional}.scaled_dot_product_attention("
    call = f"{opening}{', '.join(given)})"
    if len(where.text) - len(source.code(product)) + len(call) > _MAX_LINE_CHARACTERS:
        call = source.block(opening, *(f"{argument}," for argument in given)) + "\n)"
    text_edits += source.replace(product, call) + source.remove_all(scores.statements)

    patch = Patch("call scaled_dot_product_attention", text_edits, where, Tier.NUMERICS, may_round=True)
    if scores.dropout:
        return replace(patch, allowed=Tier.BEHAVIOUR, differs="dropout draws other random numbers")
    return patch
