"""Numbers too small for float32's normal range, which many CPUs handle on a slow path.

Flushing them to zero is not enough: `exp` far below its range and `sqrt` of zero are slow too.
"""

from paceline.analysis.evidence import Evidence
from paceline.analysis.kinds import Kind
from paceline.probe.events import Inspected
from paceline.probe.instruments.tiny_numbers import (
    EXP_UNDERFLOWS_BELOW,
    NOTICEABLE,
    SOFTMAXES,
    SQUARES,
    TinyNumbers,
    TinyShares,
)
from paceline.rules.cause import Cause, Hypothesis, Intervention
from paceline.rules.floor_state.runtime import STATE_FLOOR
from paceline.rules.underflow.runtime import EXP_FLOOR

_SMALLEST_NORMAL = 1.1754944e-38
_WORST_SECONDS = 0.4e-6  # for one number of an optimizer's state, on the slowest path of any CPU
_LABEL = "With the underflow removed"


class Underflow(Cause):
    title = "underflow"
    instrument = TinyNumbers
    spreads_as = Kind.MODEL
    within = ("growing_work",)

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        return [found for found in (_in_operations(evidence), _in_state(evidence)) if found]

    def unmeasured(self, evidence: Evidence) -> str | None:
        return None if evidence.events(Inspected) else "the arguments of operations were not inspected"


def _in_operations(evidence: Evidence) -> Hypothesis | None:
    seen = [entry for reading in evidence.events(TinyShares) for entry in reading.operations]
    arguments = [entry for entry in seen if entry[0] == "argument"]
    # The time shows in the operation itself, in those that take its result, or in their backward pass.
    backward = evidence.verdict.phases["backward"] or 0
    if not seen or evidence.share_of({entry[2] for entry in seen}) * (1 + 2 * backward) < evidence.policy.worth_testing:
        return None
    # The first to get subnormal operands is nearest to where they are made.
    kind, name, where, _ = max(arguments, key=lambda entry: evidence.share_of({entry[2]})) if arguments else seen[0]
    share = max(entry[3] for entry in seen if entry[:3] == (kind, name, where))
    # Called by another name, as `from torch import exp` does, an operation escapes its guard.
    guarded = not arguments or (where is not None and f".{name}(" in where.text)
    settings = {"flush_denormals": True}
    if arguments:
        settings["guard_exp"] = True
        summary = f"{share:.0%} of the arguments of {name} lie below {EXP_UNDERFLOWS_BELOW}, where float32 underflows."
        limit = f"{-EXP_FLOOR:.0f} below its maximum" if name in SOFTMAXES else f"{EXP_FLOOR:.0f}"
        fix = f"Clamp the argument at {limit} with .clamp(min=...), and call torch.set_flush_denormal(True) first."
    else:
        summary = f"{share:.0%} of the numbers that go into {name} are subnormal."
        fix = "Call torch.set_flush_denormal(True) before any work, or rescale the values."
    return Hypothesis(summary, fix, where, (Intervention(settings, _LABEL, decisive=guarded),), key="operations")


def _in_state(evidence: Evidence) -> Hypothesis | None:
    found = [(shares, name, r) for r in evidence.events(TinyShares) for name, shares in r.shares.items()]
    at_first = {name: shares[1] for shares, name, r in reversed(found) if r.step <= evidence.verdict.steps / 10}
    # Zeros that were there from the start belong to weights that never had a gradient.
    decayed = [(max(shares[0], shares[1] - at_first.get(name, 0)), name, r) for shares, name, r in found]
    if not (decayed := [entry for entry in decayed if entry[0] >= NOTICEABLE]):
        return None
    share, name, reading = max(decayed, key=lambda entry: (entry[1] in SQUARES) + entry[0])
    step_seconds = (evidence.verdict.slow_ms or evidence.verdict.mean_ms or 0) / 1000
    most_seconds = share * reading.elements * _WORST_SECONDS
    if name not in ("weights", "gradients") and most_seconds < evidence.policy.worth_testing * step_seconds:
        return None  # the state of a few dead units
    step = next(r.step for value, other, r in decayed if other == name and value >= share / 2)
    what = name if name in ("weights", "gradients") else f"optimizer's {name}"
    summary = f"{share:.0%} of the {what} has decayed below {_SMALLEST_NORMAL:.1e} by step {step:,}."
    fix = "Call torch.set_flush_denormal(True) before any work."
    settings = {"flush_denormals": True}
    if name in SQUARES:
        settings["floor_state"] = True
        fix = f"After optimizer.step(), clamp each state['{name}'] with .clamp_(min={STATE_FLOOR}), and c{fix[1:]}"
    return Hypothesis(summary, fix, reading.site, (Intervention(settings, _LABEL),), key="state")
