"""The thresholds of judgement, each with its reason. docs/proof.md shows them at low noise and at high.

What counts as evidence of one particular cause is in that cause's own file.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from paceline.core.values import Interval

_FEWEST_TIMES_FOR_NOISE = 3  # the variance of two times says next to nothing


@dataclass(frozen=True)
class GainTarget:
    """What a speed-up has to show: an estimate of at least `gain`, and a whole interval above `bound`."""

    gain: float
    bound: float

    def is_met_by(self, speedup: Interval) -> bool:
        return speedup.value >= self.gain and speedup.low > self.bound


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The thresholds for one level of timing noise. `POLICY` has the default; `for_times` measures it."""

    # The standard deviation of the log time of equal work. Until it is measured, that of a shared virtual machine.
    noise: float = 0.1

    # The chance that an interval misses the truth. When a test may stop is in study/paired_test.py.
    error: float = 0.05

    # Statuses. Programs rely on what these mean, so noise does not move them.
    proving_gain: float = 1.25  # large enough to be why a training is slow
    proving_bound: float = 1.10  # for the whole interval, so that chance proves nothing
    locating_share: float = 0.2  # a line that loses this much is worth naming with no experiment
    cured_share: float = 0.2  # of a slowdown; a change that removes less is not about its cause
    wholly_cured: float = 0.85  # what stays is within the wander of one run
    same_loss: float = 0.01  # other rounding moves a short loss curve by less
    stray_rounding: float = 1e-4  # on several threads, one run of a script that repeats itself can round otherwise

    # Shapes. Within one run a change of the machine's speed looks like the script's, so it cannot measure its noise.
    fewest_steps: int = 12  # four windows of three
    beyond_noise: float = 2.2  # a healthy loop on a shared machine wanders by 1.9x
    own_change: float = 1.4  # of the step against its steadiest phase, which the machine slows alike
    lasting_change: float = 1.25  # counts if it keeps rising, or recurs in every repeat
    stall: float = 3.0  # times the steps around it; a healthy step's tail ends below
    costly_share: float = 0.2  # of the time: stalls that cost less are any machine's hiccups
    smallest_trend: float = 0.06  # a smaller rise is as likely a cache that warms or a clock that falls
    lasting_steal_seconds: float = 60.0  # a host that takes this much is no noise: it is what ails the run
    culprit_share: float = 0.12  # stack samples cannot tell a smaller growth from chance
    concentrated: float = 1.5  # a slower machine slows every line alike; a culprit grew this much more
    straggler_share: float = 0.15  # equal ranks arrive up to a tenth of a step apart
    uneven_work: float = 1.2  # times another rank's input; padding and a short last batch move it by less
    explained_waiting: float = 0.75  # where sizes vary at random, the last rank has the larger one half the time

    # The account. Fixed costs are those of today's CPUs, which differ by about 2x.
    node_ms: float = 0.02  # of a node of the graph: its call, and its turn in the backward pass
    update_ms: float = 0.012  # of an update, for each tensor that it reads: weights and state
    element_ms: float = 2e-6  # the most that an update takes for each number that it reads
    small_elements: int = 2048  # no arithmetic on so few numbers takes as long as its call
    dominant_share: float = 0.5  # of the model's arithmetic, without which no training is called free of faults
    evaluation_share: float = 0.5  # occasional evaluation is work, until it costs more than the training
    usual_input_share: float = 0.35  # every training has to get its data; below this that is no loss for sure
    idle_share: float = 0.1  # in a trace; the profiler's own work can idle a GPU for less
    kernel_share: float = 0.05  # in a trace; a kernel's time is the device's own, and has next to no noise

    # Comparing and tuning.
    same_input: float = 1.05  # short last batches move the mean input by less
    different: float = 1.01  # memory layout alone moves a program's speed by 1%
    hanging: float = 5.0  # times the baseline's longest pause; a slow arm still makes steps
    loss_tolerance: float = 0.05  # what another seed typically does to the final loss
    least_work: float = 0.9  # a trial that feeds the model less would pass for a gain
    min_gain_exact: float = 1.04  # each setting or edit has to earn this, since the simpler change is the safer one
    min_gain_numerics: float = 1.08  # twice that if it changes the arithmetic: the user has to check the result again
    min_gain_behaviour: float = 1.15  # and twice that again for a patch that the user would notice
    seed_spread: float = 1.5  # times the widest gap among four seeds; a fifth seed rarely lies further out
    near_the_best: float = 0.7  # one run further behind than this is more than bad luck
    hopeless: float = 1.7  # times the best trial's time: such a trial can no longer win

    @classmethod
    def for_times(cls, *groups: Sequence[float]) -> Policy:
        """Return the policy for the noise in these groups of times. The times of a group are for equal work."""
        variances = []
        for times in groups:
            if len(times) >= _FEWEST_TIMES_FOR_NOISE:
                variances.append(statistics.variance(map(math.log, times)))
        if not variances:
            return cls()
        return cls(noise=math.sqrt(statistics.fmean(variances)))

    def _scaled(self, deviations: float, least: float, most: float) -> float:
        """Return so many standard deviations of the noise, kept between `least` and `most`."""
        return min(max(deviations * self.noise, least), most)

    @property
    def certain_gain(self) -> float:
        """An interval above this is a real gain, however small."""
        return 1 + self._scaled(0.5, self.different - 1, 0.05)

    @property
    def negligible_gain(self) -> float:
        """An interval under this rules a suspect out: the user's own runs differ by as much."""
        return min(1 + max(4 * self.noise, 0.03), self.proving_bound)

    @property
    def is_quiet(self) -> bool:
        """Whether the noise is low enough to tell gains that are too small to prove a cause."""
        return self.negligible_gain < self.proving_bound

    @property
    def worth_testing(self) -> float:
        """A suspect with a smaller share of the time could not gain more than a negligible amount."""
        return 1.2 * (self.negligible_gain - 1)

    @property
    def winning_gain(self) -> float:
        """What `tune` recommends has to show in a rerun, with room to spare."""
        return 1 + 1.5 * (self.negligible_gain - 1)

    @property
    def alike(self) -> float:
        """Two rates are the same if the whole interval lies within this factor."""
        return 1 + self._scaled(2, 0.02, 0.05)

    @property
    def proving_target(self) -> GainTarget:
        """What an intervention has to gain to prove its cause."""
        return GainTarget(self.proving_gain, self.proving_bound)

    def is_small_gain(self, speedup: Interval) -> bool:
        """Whether a gain is certain, but too small to prove a cause."""
        return speedup.value < self.proving_gain and speedup.low > self.certain_gain

    def is_negligible(self, speedup: Interval) -> bool:
        """Whether any gain is certainly too small to matter."""
        return speedup.high < self.negligible_gain


POLICY = Policy()
