"""Conditions imposed on a training, to see whether it would survive them."""

from __future__ import annotations

import dataclasses
import math
import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from paceline.core.errors import UsageError, check_count

# Larger numbers are taken for typing errors.
_MAX_CORES = 4096
_MAX_NEIGHBOURS = 256
_FIELD_TYPES = {"cores": int, "from_step": int, "neighbours": int, "neighbour_seconds": float, "cold_files": str}


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """Faults to inject into a training: fewer cores, busy neighbours or a cold page cache.

    They need no root, touch only the run's own processes and the files named, and end with the run:

        shrinking = paceline.Conditions(cores=1, from_step=300)
        paceline.compare(paceline.Workload(script="train.py", conditions=shrinking), vary={"threads": [2, 1]})
    """

    cores: int | None = None  # the run is left this many
    from_step: int = 0  # the step at which the cores are taken away
    neighbours: int = 0  # busy processes on the same cores, which come and go
    neighbour_seconds: float = 1.0  # the mean length of their stays, and of their absences
    cold_files: Sequence[str | os.PathLike[str]] = ()  # dropped from the page cache before every step

    def __post_init__(self) -> None:
        check_count("cores", self.cores, 1, _MAX_CORES)
        check_count("from_step", self.from_step, 0)
        check_count("neighbours", self.neighbours, 0, _MAX_NEIGHBOURS)
        if not (isinstance(self.neighbour_seconds, (int, float)) and 0 < self.neighbour_seconds < math.inf):
            raise UsageError(f"neighbour_seconds must be a number above 0, not {self.neighbour_seconds!r}.")
        if isinstance(self.cold_files, (str, os.PathLike)):
            object.__setattr__(self, "cold_files", [self.cold_files])
        if self.from_step and self.cores is None:
            raise UsageError("from_step says when cores are taken away. Give cores too.")
        if (self.cores or self.cold_files) and sys.platform != "linux":
            raise UsageError("cores and cold_files can be imposed on Linux only.")

    def checked(self) -> Conditions:
        """Check that the files exist, and return a copy that holds their paths as strings."""
        for path in self.cold_files:
            if not os.path.isfile(path):
                raise UsageError(f"cold_files names {os.fspath(path)}, which is not a file.")
        return dataclasses.replace(self, cold_files=tuple(os.fspath(path) for path in self.cold_files))

    def __str__(self) -> str:
        parts = []
        if self.cores:
            noun = "core" if self.cores == 1 else "cores"
            parts.append(f"{self.cores} {noun} from step {self.from_step:,}")
        if self.neighbours:
            noun = "neighbour" if self.neighbours == 1 else "neighbours"
            parts.append(f"{self.neighbours} busy {noun}")
        if self.cold_files:
            parts.append("a cold page cache")
        return ", ".join(parts)


NO_CONDITIONS = Conditions()


def parse_pairs(pairs: Iterable[str]) -> Conditions | None:
    """Parse the NAME=VALUE arguments of `--impose`. Returns None if there are none."""
    fields: dict[str, Any] = {}
    for pair in pairs:
        name, _, text = pair.partition("=")
        name = name.strip().lower().replace("-", "_")
        try:
            value = _FIELD_TYPES[name](text)
        except (KeyError, ValueError):
            raise UsageError(
                f"--impose takes NAME=VALUE, such as cores=1, not {pair!r}. The names are: {', '.join(_FIELD_TYPES)}."
            ) from None
        if name == "cold_files":
            fields.setdefault(name, []).append(value)
        else:
            fields[name] = value
    return Conditions(**fields) if fields else None
