"""Confidence intervals, and the gap between two loss curves.

A sample is a whole process or a whole block of steps, never a single step: the steps of one run are not independent.
"""

import math
from collections.abc import Sequence

import numpy as np

from paceline.core.policy import POLICY
from paceline.core.values import Interval
from paceline.storage.arrays import Floats

_FEWEST_SAMPLES = 2  # for a standard deviation
_LARGEST_LOG_SPEEDUP = 50  # keeps exp() finite when a few samples differ wildly
_NORMAL_QUANTILE_95 = 1.96
_LOSS_WINDOWS = 8  # single steps are too noisy to compare
_SMALLEST_LOSS_SHARE = 0.1  # of the mean loss: near zero, a relative gap would be huge and mean nothing


def t_quantile(degrees: int, alpha: float = POLICY.error) -> float:
    """Return the two-sided quantile of Student's t distribution."""
    from scipy.special import stdtrit  # scipy.stats takes a second to import

    return float(stdtrit(degrees, 1 - alpha / 2))


def geometric_mean(values: Sequence[float]) -> float:
    return float(np.exp(np.log(values).mean()))


def mean_interval(values: Sequence[float] | Floats, alpha: float = POLICY.error) -> Interval | None:
    """Return the mean with its t interval, or None if there are too few values."""
    count = len(values)
    if count < _FEWEST_SAMPLES:
        return None
    mean = float(np.mean(values))
    half_width = t_quantile(count - 1, alpha) * float(np.std(values, ddof=1)) / math.sqrt(count)
    return Interval(mean, mean - half_width, mean + half_width)


def speedup(
    baseline_seconds: Sequence[float] | Floats, variant_seconds: Sequence[float] | Floats, alpha: float = POLICY.error
) -> Interval | None:
    """Return the speed-up of a fixed number of paired times, from their log ratios. Above 1 the variant is faster.

    If the number of pairs depends on what they show, use `PairedTest`.
    """
    log_ratios = np.log(np.asarray(baseline_seconds) / np.asarray(variant_seconds))
    logs = mean_interval(log_ratios, alpha)
    if logs is None:
        return None
    value, low, high = (math.exp(min(log, _LARGEST_LOG_SPEEDUP)) for log in (logs.value, logs.low, logs.high))
    return Interval(value, low, high)


def proportion(hits: int, total: int) -> Interval:
    """Return a share with Wilson's interval, which keeps its width at no hits and at all."""
    share = hits / total
    spread = _NORMAL_QUANTILE_95**2 / total
    middle = (share + spread / 2) / (1 + spread)
    half_width = math.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    return Interval(share, max(0.0, middle - half_width), min(1.0, middle + half_width))


def loss_difference(first: Floats, second: Floats) -> float | None:
    """Return the largest relative gap between two loss curves, compared in windows of steps.

    It is None if the first curve has no finite loss, and infinite if only the second lacks one somewhere.
    """
    count = min(len(first), len(second))
    known = np.isfinite(first[:count])
    if not known.any():
        return None
    windows = min(_LOSS_WINDOWS, int(known.sum()))
    first_means = _window_means(first[:count][known], windows)
    second_means = _window_means(second[:count][known], windows)
    smallest_scale = max(_SMALLEST_LOSS_SHARE * np.abs(first_means).mean(), 1e-12)
    scale = np.maximum(np.abs(first_means), smallest_scale)
    gap = float((np.abs(first_means - second_means) / scale).max())
    return gap if math.isfinite(gap) else math.inf


def _window_means(values: Floats, windows: int) -> Floats:
    return np.array([window.mean() for window in np.array_split(values, windows)])
