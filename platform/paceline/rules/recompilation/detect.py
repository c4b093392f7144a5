"""Detect torch.compile compiling again and again."""

from paceline.analysis.evidence import Evidence
from paceline.analysis.kinds import Kind
from paceline.probe.instruments.compiler import Compiled, Compiler
from paceline.rules.cause import Cause
from paceline.rules.hypothesis import Hypothesis, Intervention

# The first new shape, a last short batch and an evaluation each cost one compilation by design.
_EXPECTED_COMPILATIONS = 3


class Recompilation(Cause):
    """Reports the time of the compilations, and the last guard that failed."""

    title = "recompilation"
    instrument = Compiler
    spreads_as = Kind.UPKEEP
    within = ("growing_work", "blocking_call")

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        compilations = evidence.events(Compiled)
        steps = {compilation.step for compilation in compilations}
        seconds = sum(compilation.seconds for compilation in compilations)
        share = seconds / evidence.instrumented_seconds
        if len(steps) <= _EXPECTED_COMPILATIONS or share < evidence.policy.worth_testing:
            return []
        summary = (
            f"torch.compile compiles again in {len(steps):,} steps, up to step {max(steps):,}: "
            f"{seconds:.1f} s, {share:.0%} of the training time."
        )
        last = compilations[-1]
        if last.reason:
            summary += f" The last guard to fail: {last.reason}"
        fix = "Pad to fixed shapes or pass dynamic=True, and pass changing numbers as tensors; or drop torch.compile."
        tested = "Drop torch.compile. Not tested: keeping it, with fixed shapes or dynamic=True."
        intervention = Intervention({"eager": True}, "Without compiling", tested)
        return [Hypothesis(summary, fix, last.site, (intervention,), share=min(share, 1.0), from_first_step=True)]
