"""What the test of an intervention showed."""

from dataclasses import dataclass

from paceline.core.policy import Policy
from paceline.core.values import Interval
from paceline.rules.window import StepWindow


@dataclass(frozen=True, kw_only=True)
class Proof:
    speedup: Interval
    pairs: int
    policy: Policy  # for the noise of these very samples
    step_ms: float  # without the change
    window: StepWindow | None  # None if it was tested inside one process
    recurred: bool  # without the change, the reruns were as slow as the recording
    cured: float | None  # the share of the decay, cliff or stalls that went; None if there was none
    loss_change: float | None = None
    same_result: bool | None = None
    counts: bool = True  # False if the change left a training that is not the user's, and so shows only a ceiling

    @property
    def early(self) -> bool:
        """Whether it was measured before the slowdown."""
        return self.window is not None and self.window.early

    @property
    def gains(self) -> bool:
        large = self.speedup.value >= self.policy.proving_gain
        return self.counts and large and self.speedup.low > self.policy.proving_bound

    @property
    def small_gain(self) -> bool:
        """Certain, but too small to prove a cause."""
        small = self.speedup.value < self.policy.proving_gain
        return self.counts and small and self.speedup.low > self.policy.certain_gain

    @property
    def proves(self) -> bool:
        return self.gains and (self.cured is None or (self.recurred and self.cured >= self.policy.cured_share))

    @property
    def rules_out(self) -> bool:
        return self.recurred and self.speedup.high < self.policy.negligible_gain and not self.small_gain
