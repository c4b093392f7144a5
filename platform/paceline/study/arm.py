"""The summary of an arm, as `compare`, `tune` and `retrain` report it."""

from dataclasses import dataclass

from paceline.analysis.account import Bound
from paceline.analysis.measurement import Basis
from paceline.analysis.scaling import Scaling
from paceline.analysis.shape import Shape
from paceline.core.change import NO_CHANGE, Change
from paceline.core.values import Interval
from paceline.study.questions import Answer


@dataclass(frozen=True, kw_only=True)
class Arm:
    """One way of running a workload, summed up over its runs. The fields are those of the JSON result."""

    name: str
    runs: int
    failed: int = 0
    shape: Shape | None = None
    slowdown: float | None = None
    rate: float | None = None
    step_ms: float | None = None
    speedup: Interval | None = None
    trend_percent_per_100: Interval | None = None
    verdict: str = ""  # in words
    # Set by `compare`.
    answer: Answer | None = None
    compared_by: Basis | None = None
    settings: Change = NO_CHANGE
    batch_size: float | None = None
    bound: Bound | None = None
    phases: dict[str, float | None] | None = None
    explained_by: str | None = None
    explained_share: float | None = None
    scaling: Scaling | None = None  # if it has another number of ranks than the first
    slow_runs: Interval | None = None
    slow_steps: Interval | None = None
    step_curve: tuple[tuple[float, ...], ...] = ()  # steps, and the median run's ms at each
    # Rate against retraining number, once for each repeat; steps a second if samples are unknown.
    curves: tuple[tuple[float, ...], ...] = ()

    @property
    def whole_curves(self) -> list[tuple[float, ...]]:
        """The curves that are as long as the first."""
        return [curve for curve in self.curves if len(curve) == len(self.curves[0])]
