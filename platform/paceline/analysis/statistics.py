"""Intervals. A sample is a whole process or a whole block of steps, never a single step."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from paceline.analysis.shape import Floats
from paceline.core.change import Value
from paceline.core.policy import POLICY
from paceline.core.values import Interval

_LOSS_WINDOWS = 8


def t_quantile(degrees: int, alpha: float = POLICY.error) -> float:
    from scipy.special import stdtrit  # scipy.stats takes a second to import

    return float(stdtrit(degrees, 1 - alpha / 2))


def geometric_mean(values: Sequence[float]) -> float:
    return float(np.exp(np.log(values).mean()))


def mean_interval(values: Sequence[float] | Floats, alpha: float = POLICY.error) -> Interval | None:
    if len(values) < 2:
        return None
    mean = float(np.mean(values))
    half = t_quantile(len(values) - 1, alpha) * float(np.std(values, ddof=1)) / math.sqrt(len(values))
    return Interval(mean, mean - half, mean + half)


def speedup(
    baseline_seconds: Sequence[float] | Floats, variant_seconds: Sequence[float] | Floats, alpha: float = POLICY.error
) -> Interval | None:
    """From paired times, on their log ratios. Above 1 the variant is faster."""
    logs = mean_interval(np.log(np.asarray(baseline_seconds) / np.asarray(variant_seconds)), alpha)
    if logs is None:
        return None
    return Interval(*(math.exp(min(bound, 50)) for bound in (logs.value, logs.low, logs.high)))


def pairs_at_last_look(pairs: int, looks: Sequence[int] = POLICY.looks) -> int:
    return max((look for look in looks if look <= pairs), default=0)


def pairs_to_next_look(pairs: int, looks: Sequence[int] = POLICY.looks) -> int:
    """0 once the last look is reached."""
    return min((look - pairs for look in looks if look > pairs), default=0)


def sequential_speedup(
    baseline_seconds: Sequence[float],
    variant_seconds: Sequence[float],
    family: int = 1,
    looks: Sequence[int] = POLICY.looks,
) -> Interval | None:
    """An interval that holds however the test came to stop, and for all `family` tests at once.

    Pairs beyond the last whole look are left out: with them the stopping rule could bias it.
    """
    count = pairs_at_last_look(len(baseline_seconds), looks)
    return speedup(baseline_seconds[:count], variant_seconds[:count], POLICY.error / len(looks) / family)


def proportion(hits: int, total: int) -> Interval:
    """Wilson's interval, which stays honest at none and at all."""
    share, spread = hits / total, 1.96**2 / total
    middle = (share + spread / 2) / (1 + spread)
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    return Interval(share, max(0.0, middle - half), min(1.0, middle + half))


def importance(points: Sequence[Mapping[str, Value]], results: Sequence[float]) -> dict[str, float]:
    """Each setting's share of what the settings explain: by how much an additive model fits worse without it."""
    table = pd.DataFrame(points)
    for name in table.select_dtypes("number"):
        if table[name].nunique() > len(table) / 2:  # a range, each of whose values was tried once
            table[name] = pd.qcut(table[name], 3, duplicates="drop")

    def misfit(names: Iterable[str]) -> float:
        design = np.column_stack([np.ones(len(table)), *(pd.get_dummies(table[name]) for name in names)]).astype(float)
        return float(np.square(design @ np.linalg.lstsq(design, results, rcond=None)[0] - results).sum())

    lost = {name: max(0.0, misfit(table.columns.drop(name)) - misfit(table.columns)) for name in table}
    total = sum(lost.values())
    return {name: lost[name] / total for name in sorted(lost, key=lambda name: -lost[name]) if total > 1e-12}


def loss_tolerance(own_difference: float) -> float:
    """A script that does not repeat itself sets its own."""
    return max(POLICY.same_loss, 2 * own_difference)


def loss_difference(first: Floats, second: Floats) -> float | None:
    """The largest gap between two loss curves, by windows, against the size of the loss."""
    count = min(len(first), len(second))
    known = np.isfinite(first[:count])
    if not known.any():
        return None
    windows = min(_LOSS_WINDOWS, int(known.sum()))
    a, b = (np.array([w.mean() for w in np.array_split(one[:count][known], windows)]) for one in (first, second))
    gap = float((np.abs(a - b) / np.maximum(np.abs(a), max(0.1 * np.abs(a).mean(), 1e-12))).max())
    return gap if math.isfinite(gap) else math.inf
