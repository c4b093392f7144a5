"""What `compare --fail-if-slower` found, and what would decide it where it is undecided."""

import math

from paceline.commands.compare.gate import Doubt, Gate, GateVerdict
from paceline.core.policy import POLICY
from paceline.report import hints
from paceline.report.words import listed
from paceline.storage.study import Study

_WORDS = {
    GateVerdict.PASSED: "passes",
    GateVerdict.UNDECIDED: "could not decide for {}",
    GateVerdict.FAILED: "fails for {}",
}


def _rounded_up(seconds: float) -> int:
    unit = 10 ** max(1, int(math.log10(seconds)) - 1)
    return int(math.ceil(seconds / unit) * unit)


def _for_longer_runs(study: Study, gate: Gate) -> str:
    steps, budget, options = gate.steps_needed(), gate.budget_for_an_epoch(), study.options
    why = f"A pass takes runs of at least {POLICY.fewest_steps} steps that include an epoch's end"
    without_steps = " and without --steps" if options.steps else ""
    if steps is None or budget is None:
        more = (
            f"with --budget {_rounded_up(4 * options.budget)}{without_steps}" if options.budget else "without --steps"
        )
        return f"{why}. None was reached, and nothing tells when one comes. Try again {more}."
    budget = _rounded_up(max(budget, options.budget or 0))
    return f"{why}: about {steps:,} steps. To decide, run it again with --budget {budget}{without_steps}."


def _for_more_pairs(study: Study, gate: Gate, arm: int) -> str:
    if (pairs := gate.pairs_needed(arm)) is None:
        return "It lies so near the limit, for this machine's noise, that no budget would decide. Widen the limit."
    if gate.plan.repeats:
        lacks_time = study.options.budget and gate.budget_for(pairs) > study.options.budget
        more = f" and --budget {_rounded_up(2 * gate.budget_for(pairs))}" if lacks_time else ""
        return f"About {pairs} pairs would decide: give --repeats {pairs}{more}."
    budget = _rounded_up(max(gate.budget_for(pairs), 1.2 * (study.options.budget or 0)))
    return f"About {pairs} pairs would decide: `{hints.on_study('resume', study, '--budget', budget)}`."


def what_would_decide(study: Study, gate: Gate, arm: int) -> str:
    doubt = gate.doubt(arm)
    if doubt == Doubt.BLOCKED:
        return "What waited on a blocked call cannot be timed. Allow that host, or turn the call off."
    if doubt == Doubt.SHORT:
        speedup, hint = gate.surveyed_speedup(arm), ""
        if speedup is not None and speedup < 1 / POLICY.proving_gain:
            hint = f"In the one pair of runs that reached an epoch's end, it had {speedup:.2f}x the speed. "
        return hint + _for_longer_runs(study, gate)
    return _for_more_pairs(study, gate, arm) if doubt == Doubt.NOISE else ""


def on_check(study: Study, gate: Gate, worst: GateVerdict) -> str:
    arms = [arm for arm in range(1, len(gate.arms)) if gate.check(arm) == worst]
    result = _WORDS[worst].format(listed([gate.arms[arm].name for arm in arms or [0]]))
    advice = what_would_decide(study, gate, arms[0]) if arms and worst == GateVerdict.UNDECIDED else ""
    return f"The check for more than {gate.plan.fail_if_slower:g}% slower {result}. {advice}".strip()
