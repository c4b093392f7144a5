"""What the runner tells the measured process."""

from __future__ import annotations

import json
import signal
from dataclasses import asdict, dataclass, field
from typing import Any

ENVIRONMENT_KEY = "PACELINE_SPEC"
# Makes a trial run write its stack. No script uses a real-time signal this high.
STACK_SIGNAL = signal.SIGRTMIN + 11 if hasattr(signal, "SIGRTMIN") else getattr(signal, "SIGINFO", None)
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)


@dataclass(frozen=True, kw_only=True)
class Spec:
    folder: str
    kind: str  # script, module or function
    target: str
    args: list[str] = field(default_factory=list)
    # The file that counts as the user's own even if it lies in site-packages.
    source: str | None = None
    import_paths: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    keywords: dict[str, Any] = field(default_factory=dict)  # for a function
    cells: dict[str, str] = field(default_factory=dict)
    conditions: dict[str, Any] = field(default_factory=dict)
    steps: int | None = None
    seconds: float | None = None
    rounds: int = 1
    seed: int | None = None
    seed_offset: int = 0  # added to the seeds that the script sets itself
    trial: bool = False
    guard: str | None = None
    inspect: bool = False
    flips: dict[str, Any] | None = None
    # Pure-Python helpers by name and file, since the script's environment may lack them.
    libraries: dict[str, str] = field(default_factory=dict)

    def save(self, path: str) -> None:
        with open(path, "w", encoding="utf-8") as file:
            json.dump(asdict(self), file)

    @classmethod
    def load(cls, path: str) -> Spec:
        with open(path, encoding="utf-8") as file:
            return cls(**json.load(file))
