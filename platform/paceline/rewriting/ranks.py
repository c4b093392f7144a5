"""Whether a condition may guard a collective, where all ranks of a job must take the same branch."""

from collections.abc import Sequence

import libcst as cst

from paceline.rewriting import flow
from paceline.rewriting.parsed import Node
from paceline.rewriting.source import SourceFile


def can_ask_earlier_on_all_ranks(source: SourceFile, test: Node, between: Sequence[Node], loop: Node) -> bool:
    """Whether the test gives all ranks one answer, and has that answer already before the statements `between`.

    That holds for a test that only counts steps: it reads nothing that the loop computes, and calls only `len`.
    """
    inputs = flow.reads(source, test)
    if inputs & flow.changed(source, *between) or flow.picks_a_rank(source, test):
        return False
    if any(source.code(call.func) != "len" for call in source.within(test, cst.Call)):
        return False
    computed = flow.changed(source, *flow.simple_statements(source, loop))
    for increment in source.within(loop, cst.AugAssign):
        if source.code(increment.value) == "1":
            computed.discard(flow.variable_of(increment.target) or "")
    return not inputs & computed
