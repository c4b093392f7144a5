"""Intervals. A sample is a whole process or a whole block of steps, never a single step."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paceline.analysis.shape import Floats


@dataclass(frozen=True)
class Interval:
    """An estimate with its 95% interval."""

    value: float
    low: float
    high: float


def t_quantile(degrees: int, alpha: float = 0.05) -> float:
    from scipy.special import stdtrit  # scipy.stats takes a second to import

    return float(stdtrit(degrees, 1 - alpha / 2))


def geometric_mean(values: Sequence[float]) -> float:
    return float(np.exp(np.log(values).mean()))


def mean_interval(values: Sequence[float] | Floats, alpha: float = 0.05) -> Interval | None:
    if len(values) < 2:
        return None
    mean = float(np.mean(values))
    half = t_quantile(len(values) - 1, alpha) * float(np.std(values, ddof=1)) / math.sqrt(len(values))
    return Interval(mean, mean - half, mean + half)


def speedup(
    baseline_seconds: Sequence[float] | Floats, variant_seconds: Sequence[float] | Floats, alpha: float = 0.05
) -> Interval | None:
    """From paired times, on their log ratios. Above 1 the variant is faster."""
    logs = mean_interval(np.log(np.asarray(baseline_seconds) / np.asarray(variant_seconds)), alpha)
    if logs is None:
        return None
    return Interval(*(math.exp(min(bound, 50)) for bound in (logs.value, logs.low, logs.high)))


# The numbers of pairs at which a test may stop. Each gets an equal part of the 5% error.
LOOKS = (3, 4, 6, 9, 14, 22)


def pairs_at_last_look(pairs: int, looks: Sequence[int] = LOOKS) -> int:
    return max((look for look in looks if look <= pairs), default=0)


def pairs_to_next_look(pairs: int, looks: Sequence[int] = LOOKS) -> int:
    """0 once the last look is reached."""
    return min((look - pairs for look in looks if look > pairs), default=0)


def sequential_speedup(
    baseline_seconds: Sequence[float], variant_seconds: Sequence[float], family: int = 1, looks: Sequence[int] = LOOKS
) -> Interval | None:
    """An interval that holds however the test came to stop, and for all `family` tests at once.

    Pairs beyond the last whole look are left out: with them the stopping rule could bias it.
    """
    count = pairs_at_last_look(len(baseline_seconds), looks)
    return speedup(baseline_seconds[:count], variant_seconds[:count], 0.05 / len(looks) / family)


def proportion(hits: int, total: int) -> Interval:
    """Wilson's interval, which stays honest at none and at all."""
    share, spread = hits / total, 1.96**2 / total
    middle = (share + spread / 2) / (1 + spread)
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    return Interval(share, max(0.0, middle - half), min(1.0, middle + half))
