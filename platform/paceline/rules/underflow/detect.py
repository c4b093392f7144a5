"""Detect numbers too small for float32's normal range, which many CPUs handle on a slow path.

Flushing them to zero is not enough: `exp` far below its range and `sqrt` of zero are slow too.
"""

from collections.abc import Sequence
from typing import NamedTuple

from paceline.analysis.evidence import Evidence
from paceline.analysis.kinds import Kind
from paceline.core.values import Location
from paceline.probe.events import Inspected
from paceline.probe.instruments.tiny_numbers import (
    EXP_UNDERFLOWS_BELOW,
    NOTICEABLE,
    SOFTMAXES,
    SQUARES,
    TinyNumbers,
    TinyShares,
)
from paceline.rules.cause import Cause
from paceline.rules.floor_state.runtime import STATE_FLOOR
from paceline.rules.hypothesis import Hypothesis, Intervention
from paceline.rules.underflow.runtime import EXP_FLOOR

_SMALLEST_NORMAL = 1.1754944e-38
_WORST_SECONDS_PER_NUMBER = 0.4e-6  # of an optimizer's state, on the slowest path of any CPU
_EARLY_SHARE = 0.1  # of the steps; nothing has decayed to zero by then
_MODEL_TENSORS = ("weights", "gradients")  # any other name is of an optimizer's state
_LABEL = "With the underflow removed"


class _TinyOperands(NamedTuple):
    kind: str  # "argument" if they are too low for exp; otherwise they are subnormal
    operation: str
    where: Location | None
    share: float


class _Decayed(NamedTuple):
    share: float
    name: str
    reading: TinyShares


class Underflow(Cause):
    """Looks at the operands of inspected operations, and at the weights, gradients and optimizer state."""

    title = "underflow"
    instrument = TinyNumbers
    spreads_as = Kind.MODEL
    within = ("growing_work",)

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        return _in_operations(evidence) + _in_state(evidence)

    def unmeasured(self, evidence: Evidence) -> str | None:
        return None if evidence.events(Inspected) else "the arguments of operations were not inspected"


def _in_operations(evidence: Evidence) -> list[Hypothesis]:
    seen = [_TinyOperands(*entry) for reading in evidence.events(TinyShares) for entry in reading.operations]
    if not seen:
        return []
    # The time shows in the operation itself, in those that take its result, or in their backward pass.
    backward_share = evidence.verdict.phases["backward"] or 0
    if evidence.share_of({entry.where for entry in seen}) * (1 + 2 * backward_share) < evidence.policy.worth_testing:
        return []
    arguments = [entry for entry in seen if entry.kind == "argument"]
    if arguments:
        costliest = max(arguments, key=lambda entry: evidence.share_of({entry.where}))
        return [_arguments_below_range(costliest, _largest_share(costliest, seen))]
    first = seen[0]  # the first to get subnormal operands is nearest to where they are made
    summary = f"{_largest_share(first, seen):.0%} of the numbers that go into {first.operation} are subnormal."
    fix = "Call torch.set_flush_denormal(True) before any work, or rescale the values."
    return [Hypothesis(summary, fix, first.where, (Intervention({"flush_denormals": True}, _LABEL),), key="operations")]


def _largest_share(operands: _TinyOperands, seen: Sequence[_TinyOperands]) -> float:
    """Return the largest share that any step showed for the same operation."""
    return max(entry.share for entry in seen if entry._replace(share=operands.share) == operands)


def _arguments_below_range(operands: _TinyOperands, share: float) -> Hypothesis:
    name, where = operands.operation, operands.where
    summary = f"{share:.0%} of the arguments of {name} lie below {EXP_UNDERFLOWS_BELOW}, where float32 underflows."
    limit = f"{-EXP_FLOOR:.0f} below its maximum" if name in SOFTMAXES else f"{EXP_FLOOR:.0f}"
    fix = f"Clamp the argument at {limit} with .clamp(min=...), and call torch.set_flush_denormal(True) first."
    # Called by another name, as `from torch import exp` does, an operation escapes its guard.
    is_guarded = where is not None and f".{name}(" in where.text
    intervention = Intervention({"flush_denormals": True, "guard_exp": True}, _LABEL, decisive=is_guarded)
    return Hypothesis(summary, fix, where, (intervention,), key="operations")


def _in_state(evidence: Evidence) -> list[Hypothesis]:
    decayed = _decayed_tensors(evidence)
    if not decayed:
        return []
    # Squared gradients come first: flushing alone does not cure their square root.
    share, name, reading = max(decayed, key=lambda entry: (entry.name in SQUARES) + entry.share)
    step_seconds = (evidence.verdict.slow_ms or evidence.verdict.mean_ms or 0) / 1000
    worst_seconds = share * reading.elements * _WORST_SECONDS_PER_NUMBER
    if name not in _MODEL_TENSORS and worst_seconds < evidence.policy.worth_testing * step_seconds:
        return []  # the state of a few dead units

    step = next(entry.reading.step for entry in decayed if entry.name == name and entry.share >= share / 2)
    what = name if name in _MODEL_TENSORS else f"optimizer's {name}"
    summary = f"{share:.0%} of the {what} has decayed below {_SMALLEST_NORMAL:.1e} by step {step:,}."
    fix = "Call torch.set_flush_denormal(True) before any work."
    settings = {"flush_denormals": True}
    if name in SQUARES:
        settings["floor_state"] = True
        fix = (
            f"After optimizer.step(), clamp each state['{name}'] with .clamp_(min={STATE_FLOOR}), "
            "and call torch.set_flush_denormal(True) before any work."
        )
    return [Hypothesis(summary, fix, reading.site, (Intervention(settings, _LABEL),), key="state")]


def _decayed_tensors(evidence: Evidence) -> list[_Decayed]:
    """Return each reading in which a noticeable share of some tensors has become subnormal or zero."""
    # Zeros that were there from the start belong to weights that never had a gradient.
    zeros_at_first: dict[str, float] = {}
    readings = evidence.events(TinyShares)
    for reading in readings:
        if reading.step <= _EARLY_SHARE * evidence.verdict.steps:
            for name, (_, zeros) in reading.shares.items():
                zeros_at_first.setdefault(name, zeros)
    decayed = []
    for reading in readings:
        for name, (subnormal, zeros) in reading.shares.items():
            share = max(subnormal, zeros - zeros_at_first.get(name, 0))
            if share >= NOTICEABLE:
                decayed.append(_Decayed(share, name, reading))
    return decayed
