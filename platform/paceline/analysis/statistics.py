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
