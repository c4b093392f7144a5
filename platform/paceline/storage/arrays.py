"""The array types that the readers of a recording share."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[Any]  # a structured array, with the fields of one of the probe's binary files
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

TINY_SECONDS = 1e-12  # the floor of a divisor, so that an empty span gets a share of 0 and not NaN


def map_file(path: Path, record_type: np.dtype[Any]) -> Rows:
    """Map a file's whole records into memory, read-only. A file that is missing has none."""
    count = path.stat().st_size // record_type.itemsize if path.exists() else 0
    if count == 0:
        return np.empty(0, record_type)
    return np.memmap(path, record_type, "r", shape=count)
