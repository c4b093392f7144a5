"""What `compare --fail-if-slower` found, and what would decide it where it is undecided."""

import math

from paceline.commands.compare.gate import Doubt, Gate, GateVerdict
from paceline.core.policy import POLICY
from paceline.report import hints
from paceline.report.words import listed
from paceline.storage.study import Study

# Factors on the budgets that are suggested.
_BLIND_FACTOR = 4  # where nothing tells how much is needed
_FRESH_START_FACTOR = 2  # where the study has to be run again from its start
_LEAST_INCREASE_FACTOR = 1.2  # so that `resume` always gets more than the study had
_WORDS = {
    GateVerdict.PASSED: "passes",
    GateVerdict.UNDECIDED: "could not decide for {}",
    GateVerdict.FAILED: "fails for {}",
}


def on_check(study: Study, gate: Gate, worst: GateVerdict) -> str:
    """Return the note that ends the report."""
    indices = [arm for arm in range(1, len(gate.arms)) if gate.check(arm) == worst]
    names = [gate.arms[arm].name for arm in indices or [0]]
    text = f"The check for more than {gate.plan.fail_if_slower:g}% slower {_WORDS[worst].format(listed(names))}."
    if indices and worst == GateVerdict.UNDECIDED:
        return f"{text} {what_would_decide(study, gate, indices[0])}".strip()
    return text


def what_would_decide(study: Study, gate: Gate, arm: int) -> str:
    doubt = gate.doubt(arm)
    if doubt == Doubt.BLOCKED:
        return "What waited on a blocked call cannot be timed. Allow that host, or turn the call off."
    if doubt == Doubt.NOISE:
        return _for_more_pairs(study, gate, arm)
    if doubt != Doubt.SHORT:
        return ""
    advice = _for_longer_runs(study, gate)
    speedup = gate.surveyed_speedup(arm)
    if speedup is not None and speedup < 1 / POLICY.proving_gain:
        return f"In the one pair of runs that reached an epoch's end, it had {speedup:.2f}x the speed. {advice}"
    return advice


def _for_longer_runs(study: Study, gate: Gate) -> str:
    steps, needed_budget, options = gate.steps_needed(), gate.budget_for_an_epoch(), study.options
    rule = f"A pass takes runs of at least {POLICY.fewest_steps} steps that include an epoch's end"
    without_steps = " and without --steps" if options.steps else ""
    if steps is None or needed_budget is None:
        how = "without --steps"
        if options.budget:
            how = f"with --budget {_rounded_up(_BLIND_FACTOR * options.budget)}{without_steps}"
        return f"{rule}. None was reached, and nothing tells when one comes. Try again {how}."
    budget = _rounded_up(max(needed_budget, options.budget or 0))
    return f"{rule}: about {steps:,} steps. To decide, run it again with --budget {budget}{without_steps}."


def _for_more_pairs(study: Study, gate: Gate, arm: int) -> str:
    pairs = gate.pairs_needed(arm)
    if pairs is None:
        return "It lies so near the limit, for this machine's noise, that no budget would decide. Widen the limit."
    needed_budget, given_budget = gate.budget_for(pairs), study.options.budget or 0
    if gate.plan.repeats:
        options = f"--repeats {pairs}"
        if given_budget and needed_budget > given_budget:
            options += f" and --budget {_rounded_up(_FRESH_START_FACTOR * needed_budget)}"
        return f"About {pairs} pairs would decide: give {options}."
    budget = _rounded_up(max(needed_budget, _LEAST_INCREASE_FACTOR * given_budget))
    return f"About {pairs} pairs would decide: `{hints.on_study('resume', study, '--budget', budget)}`."


def _rounded_up(seconds: float) -> int:
    """Round up to two significant digits, and at least to tens."""
    unit = 10 ** max(1, int(math.log10(seconds)) - 1)
    return int(math.ceil(seconds / unit) * unit)
