"""Attention as a product, a softmax and a product writes out all its scores."""

import re

import pandas as pd

from paceline.analysis.trace.evidence import TraceEvidence
from paceline.core.policy import POLICY
from paceline.core.units import ms, number
from paceline.rules.cause import Hypothesis, TraceCause

_LETTERS = dict.fromkeys(("aten::matmul", "aten::bmm", "aten::baddbmm", "aten::einsum"), "p") | {"aten::softmax": "s"}
_ATTENTION = re.compile("p{1,4}-{0,8}s+-{0,4}p{1,4}")  # scaling, masks and dropout come between


class ManualAttention(TraceCause):
    title = "attention written out by hand"

    def in_trace(self, trace: TraceEvidence) -> list[Hypothesis]:
        work = trace.work[trace.work["phase"] == "forward"]
        letters = "".join(_LETTERS.get(name, "-") for name in work["operator"])
        found = [work[slice(*one.span())] for one in _ATTENTION.finditer(letters)]
        if not found or (cost := trace.cost(pd.concat(found))).share < POLICY.kernel_share:
            return []
        summary = (
            f"A product, a softmax and a product follow each other {number(len(found) / trace.step_count)} times "
            f"a step, and take {ms(cost.ms)} of the forward pass, {cost.share:.0%}."
        )
        fix = "If that is attention, call torch.nn.functional.scaled_dot_product_attention."
        return [Hypothesis(summary, fix, cost.where)]
