"""Detect attention that is written out as a product, a softmax and a product."""

import re

import pandas as pd

from paceline.analysis.trace.evidence import TraceEvidence
from paceline.core.policy import POLICY
from paceline.core.units import ms, number
from paceline.rules.cause import TraceCause
from paceline.rules.hypothesis import Hypothesis

# The forward pass is spelt with a letter for each kernel: p for a product, s for a softmax, and - for any other.
_LETTERS = {"aten::matmul": "p", "aten::bmm": "p", "aten::baddbmm": "p", "aten::einsum": "p", "aten::softmax": "s"}
_ATTENTION = re.compile("p{1,4}-{0,8}s+-{0,4}p{1,4}")  # scaling, masks and dropout come between


class ManualAttention(TraceCause):
    """Looks for that sequence among the kernels of the forward pass."""

    title = "attention written out by hand"

    def in_trace(self, trace: TraceEvidence) -> list[Hypothesis]:
        forward = trace.work[trace.work["phase"] == "forward"]
        letters = "".join(_LETTERS.get(operator, "-") for operator in forward["operator"])
        attentions = [forward[match.start() : match.end()] for match in _ATTENTION.finditer(letters)]
        if not attentions:
            return []
        cost = trace.cost(pd.concat(attentions))
        if cost.share < POLICY.kernel_share:
            return []
        summary = (
            f"A product, a softmax and a product follow each other {number(len(attentions) / trace.step_count)} times "
            f"a step, and take {ms(cost.ms)} of the forward pass, {cost.share:.0%}."
        )
        fix = "If that is attention, call torch.nn.functional.scaled_dot_product_attention."
        return [Hypothesis(summary, fix, cost.where)]
