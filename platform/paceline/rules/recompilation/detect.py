"""torch.compile compiling again and again, because a shape or a Python value keeps changing."""

from paceline.analysis.evidence import Evidence
from paceline.analysis.kinds import Kind
from paceline.probe.instruments.compiler import Compiled, Compiler
from paceline.rules.cause import Cause, Hypothesis, Intervention

# The first new shape, a last short batch and an evaluation each cost one compilation by design.
_EXPECTED = 3


class Recompilation(Cause):
    title = "recompilation"
    instrument = Compiler
    spreads_as = Kind.UPKEEP
    within = ("growing_work", "blocking_call")

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        events = evidence.events(Compiled)
        steps, seconds = {event.step for event in events}, sum(event.seconds for event in events)
        share = seconds / evidence.gauged_seconds
        if len(steps) <= _EXPECTED or share < evidence.policy.worth_testing:
            return []
        summary = (
            f"torch.compile compiles again in {len(steps):,} steps, up to step {max(steps):,}: "
            f"{seconds:.1f} s, {share:.0%} of the training time."
        )
        if reason := events[-1].reason:
            summary += f" The last guard to fail: {reason}"
        fix = "Pad to fixed shapes or pass dynamic=True, and pass changing numbers as tensors; or drop torch.compile."
        tested = "Drop torch.compile. Not tested: keeping it, with fixed shapes or dynamic=True."
        intervention = Intervention({"eager": True}, "Without compiling", tested)
        return [Hypothesis(summary, fix, events[-1].site, (intervention,), share=min(share, 1.0), from_first_step=True)]
