"""A recording's verdict in words: its shape, its pace and its phases."""

from paceline.analysis.account import Account
from paceline.analysis.shape import Shape
from paceline.analysis.verdict import MoreWork, Verdict
from paceline.core.policy import POLICY
from paceline.core.units import ms, number
from paceline.report.notes import NO_STEPS
from paceline.report.words import counted, phase_name, phase_shares

_LEAST_SHARE_OF_GROWTH = 0.1  # a phase that explains less of a slow step's extra time is not named
_MORE_WORK = {
    "samples": "the batch grows from {0:,.0f} to {1:,.0f} samples",
    "elements": "the model's input grows from {0:,.0f} to {1:,.0f} numbers a step",
    "parameters": "the model grows from {0:,.0f} to {1:,.0f} parameters",
    "updates": "the slow steps make more optimizer updates ({1:.0f} against {0:.0f})",
}


def describe_more_work(more: MoreWork) -> str:
    return _MORE_WORK[more.of].format(more.before, more.after)


def describe_shape(name: str, verdict: Verdict) -> str:
    """Say in one sentence how the step time of the workload `name` goes."""
    if not verdict.steps:
        return NO_STEPS.format(name)
    if verdict.shape == Shape.TOO_SHORT:
        return f"{name} made {counted(verdict.steps, 'step')}; a shape needs {POLICY.fewest_steps} after the warm-up."
    if verdict.shape == Shape.STEADY:
        return f"{name} is steady: {ms(verdict.step_ms or 0)} a step."
    return f"{name} {_describe_slowdown(verdict)}."


def _describe_slowdown(verdict: Verdict) -> str:
    fast, slow = ms(verdict.fast_ms or 0), ms(verdict.slow_ms or 0)
    factor = f"{number(verdict.slowdown or 0)}x"
    onset = f"step {verdict.onset_step:,}"
    cost = f"cost {verdict.lost_share:.0%} of the time"
    slow_steps = verdict.numbers[verdict.slow]
    if verdict.shape == Shape.DECAY:
        return (
            f"slows down (decay) from {onset} on: {fast} a step at first, "
            f"{slow} in steps {slow_steps[0]:,} to {slow_steps[-1]:,} ({factor})"
        )
    if verdict.shape == Shape.CLIFF:
        return f"falls off a cliff at {onset}: {fast} a step before, {slow} after ({factor})"
    if verdict.shape == Shape.SPIKES:
        stalls = f"{len(slow_steps):,} stalls of {slow}"
        return f"has spikes from {onset} on: {stalls} among steps of {fast} ({factor}) {cost}"
    return f"is intermittent from {onset} on: stretches of {slow} a step against {fast} ({factor}) {cost}"


def summary(verdict: Verdict, account: Account) -> list[str]:
    """Return the sentences that follow the shape."""
    if not verdict.steps:
        return []
    renamed = {"evaluation": "forward without gradients"} if account.mostly_infers else {}
    lines = []
    if verdict.more_work:
        lines.append(f"That is more work, not a fault: {describe_more_work(verdict.more_work)}.")
    lines.append(_describe_pace(verdict, account))
    phases = {renamed.get(phase, phase): share for phase, share in verdict.phases.items()}
    lines.append(f"Time: {phase_shares(phases)}.")
    if verdict.phase_growth_ms:
        growth_ms = {renamed.get(phase, phase): extra_ms for phase, extra_ms in verdict.phase_growth_ms.items()}
        lines.append(_describe_growth(growth_ms))
    return lines


def _describe_pace(verdict: Verdict, account: Account) -> str:
    steps = f"{verdict.steps:,} steps"
    if verdict.trainings > 1:
        steps += f" in {verdict.trainings:,} trainings"
    facts = [steps]
    if verdict.step_ms is not None:
        facts.append(f"median {ms(verdict.step_ms)}")
    facts.append(f"{number(verdict.rate)} samples/s" if verdict.rate else "samples not known")
    if account.bound:
        facts.append(f"{account.bound}-bound")
    return ", ".join(facts) + "."


def _describe_growth(growth_ms: dict[str, float]) -> str:
    least_ms = _LEAST_SHARE_OF_GROWTH * sum(growth_ms.values())
    largest_first = sorted(growth_ms.items(), key=lambda item: -item[1])
    parts = [f"{phase_name(phase)} +{ms(extra_ms)}" for phase, extra_ms in largest_first if extra_ms >= least_ms]
    return f"A slow step's extra time: {', '.join(parts)}."
