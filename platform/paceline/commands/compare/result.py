"""What a `compare` concluded, and how far the work of its arms was equal."""

from collections.abc import Sequence
from dataclasses import dataclass

from paceline.analysis.differences import StatementChange
from paceline.analysis.headroom import Headroom
from paceline.analysis.measurement import Basis, input_ratio
from paceline.commands.compare.comparison import Comparison
from paceline.commands.compare.gate import GateVerdict
from paceline.core.values import Interval
from paceline.study.arm import Arm

_ALIKE_SAMPLES_RATIO = 1.25  # jobs that differ by less in their samples count as the same job


@dataclass(frozen=True, kw_only=True)
class CompareResult:
    """The arms of a comparison, the baseline first, and what sets them apart."""

    arms: Sequence[Arm]
    headroom: Headroom | None
    moved: Sequence[StatementChange]  # the statements whose time changed
    check: GateVerdict | None  # of --fail-if-slower

    @property
    def exit_code(self) -> int:
        return 0 if self.check is None else self.check.exit_code

    @property
    def most_notable_first(self) -> list[Arm]:
        """The arms other than the baseline. A failure leads, then the largest clear difference."""
        return sorted(self.arms[1:], key=lambda arm: (not arm.failed, -_clear_difference(arm)))


def _clear_difference(arm: Arm) -> float:
    if arm.speedup is None:
        return 0
    return max(arm.speedup.low, 1 / arm.speedup.high)


@dataclass(frozen=True, kw_only=True)
class WorkMatch:
    """An arm's work against the baseline's."""

    name: str
    basis: Basis  # what is taken to be equal work
    ranks_differ: bool  # in the process groups that were seen
    ranks_asked_differ: bool
    steps: int
    baseline_steps: int
    input_ratio: float | None  # of a step's input, if steps are compared and their inputs differ
    samples_ratio: float | None  # of a run's samples, if samples are compared and their numbers are unlike
    extra_outside: tuple[float, Interval] | None  # notably more seconds outside the steps, and the speed with them


def work_matches(comparison: Comparison) -> list[WorkMatch]:
    """Return the match of each arm that was compared with the baseline."""
    matches = []
    for index, arm in enumerate(comparison.arms[1:], start=1):
        before, after = comparison.pairs(index)
        if not after or comparison.idle_settings(index):
            continue
        basis = comparison.basis(index)
        inputs = input_ratio(before, after) if basis == Basis.STEPS else None
        samples = after[0].samples / before[0].samples if basis == Basis.SAMPLES else 1
        has_alike_samples = 1 / _ALIKE_SAMPLES_RATIO < samples < _ALIKE_SAMPLES_RATIO
        match = WorkMatch(
            name=arm.name,
            basis=basis,
            ranks_differ=before[0].ranks != after[0].ranks,
            ranks_asked_differ=arm.ranks != comparison.arms[0].ranks,
            steps=after[0].steps,
            baseline_steps=before[0].steps,
            input_ratio=None if inputs == 1 else inputs,
            samples_ratio=None if has_alike_samples else samples,
            extra_outside=comparison.extra_outside(index),
        )
        matches.append(match)
    return matches
