"""A Python loop over elements, or many torch operations that are too small to repay their dispatch."""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from paceline.analysis.account import Row
from paceline.analysis.evidence import Evidence
from paceline.analysis.hotspots import Hotspot
from paceline.analysis.kinds import Kind
from paceline.core.units import ms
from paceline.core.values import Location
from paceline.probe.events import Inspected
from paceline.probe.instruments.sequences import Packed
from paceline.probe.instruments.weights import Trained
from paceline.rules.cause import Cause, Hypothesis, cost_of, on_statements, public_name

# No model's own layers come to so many calls from one function, short of a loop over its data.
_MANY_CALLS, _MANY_REPEATS, _MANY_TENSORS = 100, 200, 100
_IN_A_LOOP = 8  # calls from one statement and module
_SMALL_MS = 0.1  # for a call, with its backward pass
_WORTH_COMPILING_SECONDS = 30  # of training: the compiler takes about as long
_SURELY_COUNTED = 10_000  # the inspector stops counting in a very long step
_VECTORISE = (
    "Replace the loop by one operation on whole tensors: broadcasting, indexing with a tensor, einsum or torch.vmap."
)


def _repeats(evidence: Evidence, where: Location | None) -> float:
    return float(np.median([dict(one.repeats).get(where, 0) for one in evidence.events(Inspected) if one.repeats] or 0))  # type: ignore[arg-type]


def _are_small(evidence: Evidence, where: Location, calls: float) -> bool:
    """By size as well as by time, since on a slow machine no call is quick."""
    if all(one.elements <= evidence.policy.small_elements for one in evidence.work_at(where)):
        return True
    return evidence.account.share_at([where]) * evidence.account.step_ms < _SMALL_MS * calls


def _in_torch(evidence: Evidence) -> list[Hypothesis]:
    calls: dict[Location | None, float] = defaultdict(float)
    for work in evidence.owners.work:
        calls[work.where] += work.calls * (work.calls >= _IN_A_LOOP * work.copies)
    by_function: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in evidence.steady_rows:
        own = row.via is None and "optimizer" not in row.passes and public_name(row.call) != "the DataLoader"
        if row.where and own and calls[row.where] and _are_small(evidence, row.where, calls[row.where]):
            by_function[row.where.file, row.where.function].append(row)
    found = []
    for hotspot in (Hotspot(tuple(rows)) for rows in by_function.values()):
        count = sum(calls[where] for where in hotspot.lines)
        fixed = sum(row.share for row in hotspot.rows if row.kind != Kind.MODEL)
        if count >= _MANY_CALLS and fixed >= evidence.policy.locating_share:
            summary = (
                f"{count:,.0f} torch calls in each step take {1000 * hotspot.ms / count:.0f} us each, "
                f"any backward pass included: {ms(hotspot.ms)}, {hotspot.share:.0%} of the time. "
                "They are too small to repay their dispatch."
            )
            # A smaller share may be what a recurrent model needs, so it is only suspected.
            certain = fixed >= evidence.policy.usual_input_share
            hypothesis = on_statements(hotspot, summary, _VECTORISE)
            found.append(hypothesis if certain else replace(hypothesis, located_from=math.inf))
    return found


def _in_one_call(evidence: Evidence) -> list[Hypothesis]:
    """The loop is inside torch, as in a recurrent layer that finds no fused kernel for its input."""
    found = []
    for work in (one for one in evidence.owners.work if one.nodes >= _MANY_REPEATS * max(one.calls, 1)):
        hotspot = Hotspot(tuple(row for row in evidence.steady_rows if row.where == work.where))
        if sum(row.share for row in hotspot.rows if row.kind == Kind.DISPATCH) >= evidence.policy.dominant_share:
            summary = f"{cost_of(hotspot)} Its call of {work.operation} runs as {work.nodes:,.0f} small operations."
            fix = "Give it fewer and larger pieces of work, or use a form of it that has a fused kernel."
            if evidence.events(Packed):
                fix = "Give the layer the padded batch, not a packed one, and pick each sequence's last output."
            found.append(on_statements(hotspot, summary, fix))
    return found


def _in_update(evidence: Evidence) -> list[Hypothesis]:
    update = Hotspot(
        tuple(row for row in evidence.steady_rows if row.kind == Kind.DISPATCH and "optimizer" in row.passes)
    )
    tensors = max((one.tensors for one in evidence.events(Trained)), default=0)
    if tensors < _MANY_TENSORS or update.share < evidence.policy.usual_input_share:
        return []
    summary = f"The optimizer updates {tensors:,} small tensors one by one: "
    summary += f"{ms(update.ms)} a step, {update.share:.0%} of the time."
    return [on_statements(update, summary, "Pass fused=True or foreach=True, or hold the small weights in one tensor.")]


class TinyOperations(Cause):
    title = "tiny operations"
    within = ("costly_line", "data_loading", "straggler")
    general = True

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        found = _in_torch(evidence) + _in_one_call(evidence) + _in_update(evidence)
        for hotspot in evidence.hotspots:
            count = max(_repeats(evidence, where) for where in hotspot.lines)
            samples = evidence.recording.steps["samples"].median() if hotspot.top.loading else 1
            if count >= max(_MANY_REPEATS, 8 * samples) and not any(hotspot.lines & one.lines for one in found):
                rounds = "at least " * (count > _SURELY_COUNTED) + f"{count:,.0f}"
                summary = f"{cost_of(hotspot)} It is a Python loop of {rounds} rounds in each step."
                found.append(on_statements(hotspot, summary, _VECTORISE))
        return found

    def unmeasured(self, evidence: Evidence) -> str | None:
        return None if evidence.owners.work else "no step was inspected"
