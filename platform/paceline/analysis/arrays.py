"""Names for the NumPy arrays that the analysis passes around, and small helpers for them."""

import numpy as np
from numpy.typing import NDArray

from paceline.storage.arrays import Floats

Positions = NDArray[np.intp]

TINY = 1e-9  # below this a time or a share is rounding; also keeps a divisor from being zero


def weighted_quantile_index(weights: Floats | list[float], quantile: float) -> int:
    """The position at which the running total of `weights` reaches this share of their sum."""
    running = np.cumsum(weights)
    return int(np.searchsorted(running, running[-1] * quantile))


def two_digits(value: float) -> int:
    """Round an estimate to two significant digits."""
    return int(float(f"{value:.2g}"))
