"""Take out of step times what a virtual machine's host took from them (CPU steal).

A busy host can slow a healthy loop tenfold for a few seconds, and the kernel says when it did.
"""

import numpy as np
import pandas as pd

from paceline.analysis.arrays import Positions
from paceline.analysis.slowdown.series import rolling_median
from paceline.storage.arrays import Floats

_NOTICEABLE_CORES = 0.08  # less is within the rounding of the kernel's counter
_TICK_SECONDS = 0.01  # the unit of that counter
_STEAL_COST_FACTOR = 1.25  # steal on either core holds up a parallel operation, and a woken core starts cold
_FIRST_SAMPLE_SECONDS = 0.1  # taken to be the time that the first hardware sample covers
_LONGEST_TAIL_SECONDS = 0.5  # for which the last sample is a guide to the steps after it

FLOOR_QUANTILE = 0.08  # of times: what a step or a phase takes when nothing disturbs it
_FLOOR_MARGIN = 1.25  # an undisturbed step stays within this factor of that
_FLOOR_STEPS = (20, 5000)  # the least and the most over which the floor is taken

_FEWEST_PERIODIC_STALLS = 4  # fewer can line up by chance
_MOST_STALLED_SHARE = 0.35  # of the steps; more is a slow stretch, in which any period matches
_LEAST_PEAK = 2.5  # pairs of stalls one period apart, beyond those a step nearer or further
_FUNDAMENTAL_SHARE = 0.7  # of the highest peak; the first that reaches it is the period, and the rest its multiples
_RELIABLE_SHARE = 0.85  # of the periods, in which a periodic stall has to come


def stolen_seconds(steps: pd.DataFrame, phases: Floats, hardware: pd.DataFrame) -> Floats:
    """For each step, the time above its neighbourhood's floor that measured steal accounts for."""
    seconds = phases.sum(axis=1)
    stolen = np.zeros(len(seconds))
    if "steal_cores" not in hardware or len(seconds) <= 1:
        return stolen
    times, cores = hardware["time"].to_numpy(), np.nan_to_num(hardware["steal_cores"].to_numpy())
    if not (cores > _NOTICEABLE_CORES).any():
        return stolen

    width = int(np.clip(len(seconds) // 4, *_FLOOR_STEPS))
    neighbourhoods = pd.Series(seconds).rolling(width, center=True, min_periods=1)
    floor = _FLOOR_MARGIN * neighbourhoods.quantile(FLOOR_QUANTILE).to_numpy()
    own_stalls = sum(_periodic_stalls(phase, floor) for phase in phases.T)
    excess = (seconds - floor - own_stalls).clip(min=0)

    ends = steps["end"].to_numpy()
    edges: Positions = np.unique(np.r_[0, np.searchsorted(ends, times), len(ends)])
    allowances = np.diff(_steal_until(np.r_[ends[0] - seconds[0], ends][edges], times, cores))
    for window in np.flatnonzero(allowances > 0):
        part = slice(edges[window], edges[window + 1])
        stolen[part] = _take_evenly(excess[part], allowances[window])
    return stolen


def _steal_until(moments: Floats, times: Floats, cores: Floats) -> Floats:
    """The seconds that steal can have cost up to each moment, from the hardware samples at `times`."""
    start = times[0] - _FIRST_SAMPLE_SECONDS
    lengths = np.diff(times, prepend=start)
    costs = np.where(cores > _NOTICEABLE_CORES, _STEAL_COST_FACTOR * cores * lengths + _TICK_SECONDS, 0)
    # The last steps end after the last sample; it is the best guide to them.
    tail_seconds = max(moments[-1] - times[-1], 1e-6)
    tail_cost = costs[-1] / lengths[-1] * min(tail_seconds, _LONGEST_TAIL_SECONDS)
    clock = np.r_[start, times, times[-1] + tail_seconds]
    return np.asarray(np.interp(moments, clock, np.cumsum(np.r_[0, costs, tail_cost])))


def _periodic_stalls(phase: Floats, floor: Floats) -> Floats:
    """The time of stalls that come every so many steps. The host cannot count steps, so these are the script's."""
    own = np.zeros(len(phase))
    stalled = phase > 2 * floor
    if stalled.sum() < _FEWEST_PERIODIC_STALLS or stalled.mean() > _MOST_STALLED_SHARE:
        return own
    autocorrelation = np.fft.irfft(np.abs(np.fft.rfft(stalled, 2 * len(stalled))) ** 2)[: len(stalled) // 3 + 2]
    # For each period from 2 on, how far it stands above the periods beside it.
    peaks = autocorrelation[2:-1] - np.maximum(np.r_[0, autocorrelation[2:-2]], autocorrelation[3:])
    if not len(peaks) or peaks.max() < _LEAST_PEAK:
        return own
    period = int(np.argmax(peaks >= _FUNDAMENTAL_SHARE * peaks.max())) + 2
    offsets = np.arange(len(phase)) % period
    needed = np.maximum(_FEWEST_PERIODIC_STALLS, _RELIABLE_SHARE * np.bincount(offsets))
    for offset in np.flatnonzero(np.bincount(offsets, stalled) >= needed):
        stalls = phase[offset::period]
        own[offset::period] = np.minimum(stalls, rolling_median(stalls, 5))
    return own


def _take_evenly(excess: Floats, available: float) -> Floats:
    """Take the same amount from each step, as far as it goes, so that a real stall is the last to lose any."""
    if excess.sum() <= available:
        return excess
    ordered = np.sort(excess)
    taken = np.cumsum(ordered) + ordered * np.arange(len(ordered) - 1, -1, -1)
    return np.minimum(excess, np.interp(available, np.r_[0, taken], np.r_[0, ordered]))
