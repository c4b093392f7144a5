"""What the runs of one round show about one patch: its result and its gain."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from paceline.analysis import statistics
from paceline.analysis.verdict import after_warm_up
from paceline.core.policy import POLICY
from paceline.core.values import Interval
from paceline.probe.events import Ended
from paceline.rewriting import Patch, Tier
from paceline.storage.recording.recording import Recording
from paceline.study.checks import PatchCheck, RejectReason
from paceline.study.costs import NOTABLE_EXTRA_SECONDS
from paceline.study.equivalence import RunPair
from paceline.study.paired_test import PairedTest, PairTimes
from paceline.study.questions import GainsAtLeast

_MIN_GAINS = {
    Tier.EXACT: POLICY.min_gain_exact,
    Tier.NUMERICS: POLICY.min_gain_numerics,
    Tier.BEHAVIOUR: POLICY.min_gain_behaviour,
}
_UNTIMED = (RejectReason.CRASH, RejectReason.SLOW, RejectReason.STEPS)  # such runs have no comparable times


class _RunSeconds(NamedTuple):
    step: float  # the mean after the warm-up
    outside: float  # all that this leaves out of the run


@lru_cache(maxsize=1024)
def _seconds(recording: Recording) -> _RunSeconds:
    steps, endings = recording.steps, recording.events(Ended)
    step = float(steps["seconds"][after_warm_up(steps)].mean())
    end = endings[-1].time if endings and not recording.cut_short else float(steps["done"].iloc[-1])
    return _RunSeconds(step, end - recording.info.clock - step * recording.step_count)


@dataclass(frozen=True)
class PatchTest:
    """One patch, or all of them together, on pairs of runs without it and with it."""

    patch: Patch
    check: PatchCheck
    pairs: Sequence[RunPair]
    script_steps: int | None  # that the script makes, if it was seen to end

    @cached_property
    def _extra_seconds(self) -> float:
        """What the patch adds outside the steps in every pair, as by compiling."""
        extras = []
        for baseline, patched in self.pairs:
            if patched.info.start == baseline.info.start:  # a cold start's import of torch is not the patch's doing
                extras.append(_seconds(patched).outside - _seconds(baseline).outside)
        return float(np.median(extras)) if extras and min(extras) > 0 else 0.0

    @property
    def min_gain(self) -> float:
        return _MIN_GAINS[self.check.tier or Tier.EXACT]

    @cached_property
    def timing(self) -> PairedTest:
        """The test of its step time, with its extra seconds shared among all the steps that the script makes."""
        times = []
        if self.check.rejection not in _UNTIMED:
            extra = self._extra_seconds / self.script_steps if self.script_steps else 0.0
            for baseline, patched in self.pairs:
                cost_seconds = baseline.info.seconds + patched.info.seconds
                times.append(PairTimes(_seconds(baseline).step, _seconds(patched).step + extra, cost_seconds))
        return PairedTest(GainsAtLeast(self.min_gain), times)

    @property
    def ratios(self) -> list[float]:
        return [pair.baseline / pair.candidate for pair in self.timing.pairs]

    @property
    def gain(self) -> float | None:
        """The speed-up over all its pairs, however few: enough to screen it, but no proof."""
        return statistics.geometric_mean(self.ratios) if self.ratios else None

    @property
    def speedup(self) -> Interval | None:
        return self.timing.speedup

    @property
    def pays_from_step(self) -> int | None:
        """The step at which it has earned back its extra seconds, if those are notable."""
        if not self.ratios:
            return None
        saved = float(np.mean([_seconds(baseline).step - _seconds(patched).step for baseline, patched in self.pairs]))
        if saved > 0 and self._extra_seconds > NOTABLE_EXTRA_SECONDS:
            return int(self._extra_seconds / saved) + 1
        return None

    @property
    def is_promising(self) -> bool:
        """Whether it gains enough on the whole, and something in every pair."""
        if self.check.rejection is not None or (self.gain or 0) < self.min_gain:
            return False
        return min(self.ratios) > POLICY.different

    @property
    def is_proven(self) -> bool:
        return self.check.tier is not None and self.timing.is_proven
