"""What a study concluded. Studies build it; reports and MLflow show it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from paceline.analysis.profile import LineTime
from paceline.analysis.statistics import Interval
from paceline.analysis.verdict import Verdict
from paceline.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Arm:
    name: str
    runs: int
    failed: int = 0
    shape: str | None = None
    slowdown: float | None = None
    rate: float | None = None
    step_ms: float | None = None
    speedup: Interval | None = None
    trend_percent_per_100: Interval | None = None
    verdict: str = ""
    # Rate against retraining number, once for each repeat; steps a second if samples are unknown.
    curves: tuple[tuple[float, ...], ...] = ()


@dataclass(frozen=True, kw_only=True)
class Restart:
    workload: str
    every: int | None  # None: restarting does not pay
    retrainings: int
    restart_seconds: float
    predicted_speedup: float


@dataclass(frozen=True, kw_only=True)
class Outcome:
    command: str
    workload: str
    planned: int
    finished: int
    failed: int
    verdict: Verdict | None = None
    headline: str | None = None  # the arm that the verdict and the lines are about
    lines: tuple[LineTime, ...] = ()
    asked: Settings = field(default_factory=dict)
    in_effect: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, Any] = field(default_factory=dict)
    arms: tuple[Arm, ...] = ()
    restarts: tuple[Restart, ...] = ()
    notes: tuple[str, ...] = ()
    exit_code: int | None = None
