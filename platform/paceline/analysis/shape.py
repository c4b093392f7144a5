"""The slowdown detector: decide whether and where a series of times got slower, and name its shape.

Reports, live notices and `retrain` all ask here, each with its own series. The single tests are in `slowdown/`.

A shared machine changes speed by nearly 2x on its own, so timing alone counts only above that. A smaller change counts
when it is the script's own: one phase grew while another did not, or it recurs in every repeat.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from paceline.analysis.slowdown.repeats import repeated_rise, slow_entries
from paceline.analysis.slowdown.rise import floor_rises, lasting_rise
from paceline.analysis.slowdown.series import Contrast, StepSeries, end_to_start, lost_share
from paceline.analysis.slowdown.stalls import costly_stalls
from paceline.analysis.slowdown.stretches import slow_stretches
from paceline.core.policy import POLICY
from paceline.core.values import StrEnum
from paceline.storage.arrays import Floats, Mask

_FEWEST_MEANS = 3  # a line through two has no error


class Shape(StrEnum):
    """How a training's speed changes over time."""

    STEADY = "steady"
    DECAY = "decay"  # it gets slower and slower
    CLIFF = "cliff"  # it turns slow at once, and stays so
    SPIKES = "spikes"  # brief stalls recur
    INTERMITTENT = "intermittent"  # slow stretches come and go
    TOO_SHORT = "too_short"

    @property
    def worsens(self) -> bool:
        return self in (Shape.DECAY, Shape.CLIFF)

    @property
    def changes(self) -> bool:
        return self not in (Shape.STEADY, Shape.TOO_SHORT)


@dataclass(frozen=True)
class Pattern:
    """The shape of a series, and which of its entries are slow and fast."""

    shape: Shape
    slow: Mask
    fast: Mask
    slowdown: float | None = None  # in a steady series, its drift from start to end
    onset: int | None = None  # index into the series
    lost_share: float | None = None  # of all the time, against running as fast as the fast entries throughout
    stalls: Mask | None = None  # recurring ones, which can lie on top of a decay or a cliff


def classify(seconds: Floats, phases: Floats | None = None, gpu_busy: Floats | None = None) -> Pattern:
    """Classify the times of one run's steps.

    `phases` has a column for each phase, and rows that add up to `seconds`. `gpu_busy` is a part of `seconds`.
    """
    if len(seconds) < POLICY.fewest_steps:
        return _unchanged(Shape.TOO_SHORT, len(seconds))
    series = StepSeries.of(seconds, phases, gpu_busy)
    stalls = costly_stalls(series)
    return replace(_pattern_of(series, stalls), stalls=stalls)


def classify_means(repeats: Sequence[Floats], *, confirmed: bool = False) -> Pattern:
    """Classify a short series of mean step times, given once for each repeat. All have the same length.

    `confirmed` says that the steps themselves showed a rise that is not the machine's.
    """
    count = len(repeats[0]) if repeats else 0
    if count < _FEWEST_MEANS:
        return _unchanged(Shape.TOO_SHORT, count)
    typical = np.median(repeats, axis=0)
    if rise := repeated_rise(repeats, confirmed=confirmed):
        return _lasting(typical, rise)
    if stretches := slow_entries(typical):
        return _measured(Shape.INTERMITTENT, typical, stretches)
    return _unchanged(Shape.STEADY, count, drift=end_to_start(typical, 10))


def _pattern_of(series: StepSeries, stalls: Mask) -> Pattern:
    seconds = series.seconds
    stretches = slow_stretches(series)
    may_rise = stretches is None or floor_rises(series.level)  # slow stretches can lie on top of a decay
    rise = _rise(series, stalls) if may_rise else None
    if rise:
        return rise
    if stretches:
        return _measured(Shape.INTERMITTENT, seconds, stretches)
    if stalls.any():
        return _measured(Shape.SPIKES, seconds, Contrast(stalls, ~stalls, int(stalls.argmax())))
    return _unchanged(Shape.STEADY, len(seconds), drift=end_to_start(seconds, 5))


def _rise(series: StepSeries, stalls: Mask) -> Pattern | None:
    contrast = lasting_rise(series, stalls)
    return _lasting(series.seconds, contrast) if contrast else None


def _lasting(seconds: Floats, contrast: Contrast) -> Pattern:
    return _measured(Shape.CLIFF if contrast.sudden else Shape.DECAY, seconds, contrast)


def _measured(shape: Shape, seconds: Floats, contrast: Contrast) -> Pattern:
    slowdown = float(seconds[contrast.slow].mean() / seconds[contrast.fast].mean())
    return Pattern(shape, contrast.slow, contrast.fast, slowdown, contrast.onset, lost_share(seconds, contrast.fast))


def _unchanged(shape: Shape, count: int, drift: float | None = None) -> Pattern:
    return Pattern(shape, slow=np.zeros(count, bool), fast=np.ones(count, bool), slowdown=drift)
