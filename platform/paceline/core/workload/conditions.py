"""Conditions imposed on a training, to see whether it would survive them."""

from __future__ import annotations

import dataclasses
import math
import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from paceline.core.errors import UsageError, check_count


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """They need no root, touch only the run's own processes and the files named, and end with the run.

    shrinking = paceline.Conditions(cores=1, from_step=300)
    paceline.compare(paceline.Workload(script="train.py", conditions=shrinking), vary={"threads": [2, 1]})
    """

    cores: int | None = None  # the run is left this many
    from_step: int = 0  # at which the cores are taken away
    neighbours: int = 0  # busy processes on the same cores, which come and go
    neighbour_seconds: float = 1.0  # the mean length of their stays, and of their absences
    cold_files: Sequence[str | os.PathLike[str]] = ()  # dropped from the page cache before every step

    def __post_init__(self) -> None:
        check_count("cores", self.cores, 1, 4096)
        check_count("from_step", self.from_step, 0)
        check_count("neighbours", self.neighbours, 0, 256)
        if not (isinstance(self.neighbour_seconds, (int, float)) and 0 < self.neighbour_seconds < math.inf):
            raise UsageError(f"neighbour_seconds must be a number above 0, not {self.neighbour_seconds!r}.")
        if isinstance(self.cold_files, (str, os.PathLike)):
            object.__setattr__(self, "cold_files", [self.cold_files])
        if self.from_step and self.cores is None:
            raise UsageError("from_step says when cores are taken away. Give cores too.")
        if (self.cores or self.cold_files) and sys.platform != "linux":
            raise UsageError("cores and cold_files can be imposed on Linux only.")

    def checked(self) -> Conditions:
        for path in self.cold_files:
            if not os.path.isfile(path):
                raise UsageError(f"cold_files names {os.fspath(path)}, which is not a file.")
        return dataclasses.replace(self, cold_files=tuple(os.fspath(path) for path in self.cold_files))

    def __str__(self) -> str:
        parts = [f"{self.cores} core{'s' * (self.cores != 1)} from step {self.from_step:,}"] if self.cores else []
        parts += [f"{self.neighbours} busy neighbour{'s' * (self.neighbours > 1)}"] if self.neighbours else []
        return ", ".join([*parts, *(["a cold page cache"] if self.cold_files else [])])


NO_CONDITIONS = Conditions()


def parse_pairs(pairs: Iterable[str]) -> Conditions | None:
    kinds = {"cores": int, "from_step": int, "neighbours": int, "neighbour_seconds": float, "cold_files": str}
    given: dict[str, object] = {}
    for pair in pairs:
        name, _, text = pair.partition("=")
        name = name.strip().lower().replace("-", "_")
        try:
            value = kinds[name](text)
        except (KeyError, ValueError):
            raise UsageError(
                f"--impose takes NAME=VALUE, such as cores=1, not {pair!r}. The names are: {', '.join(kinds)}."
            ) from None
        given[name] = [*given.get(name, []), value] if name == "cold_files" else value  # type: ignore[misc]
    return Conditions(**given) if given else None  # type: ignore[arg-type]
