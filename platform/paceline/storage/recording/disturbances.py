"""Find the steps whose times say nothing of the script, because Paceline disturbed them or could not time them.

Each function returns a flag for each step. `ends` holds the time at which each step ended.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from paceline.core.policy import POLICY
from paceline.probe.events import Inspected, OnGpu, Toggled
from paceline.sandbox.network import blocked
from paceline.storage.arrays import Floats, Mask

_OVERLAP_CORES = 0.07  # above this share of a core, Paceline's own work may have slowed the steps beside it
_PREFETCH_STEPS = 32  # a loader or a queue of uploads runs this far ahead of the step that will wait for it


def beside_own_work(ends: Floats, hardware: pd.DataFrame) -> Mask:
    """Flag the steps during which Paceline's own processes were busy."""
    if hardware.empty:
        return np.zeros(len(ends), bool)
    is_busy = np.r_[hardware["paceline_cores"].to_numpy() > _OVERLAP_CORES, False]  # no sample covers the last steps
    return np.asarray(is_busy[np.searchsorted(hardware["time"], ends)])


def inspected_or_switched(ends: Floats, inspections: Sequence[Inspected], switches: Sequence[Toggled]) -> Mask:
    """Flag the steps that were inspected, or that ran while A/B switching had a setting on or was settling."""
    spans = [(event.start, event.time) for event in inspections]
    for event in switches:
        spans.append((event.begun, event.time if event.on else event.start))
    flags = np.zeros(len(ends), bool)
    for first, stop in np.searchsorted(ends, spans):
        flags[first:stop] = True
    return flags


def waiting_on_blocked_network(steps: pd.DataFrame, attempts: Sequence[blocked.Attempt]) -> Mask:
    """Flag the steps in which the sandbox blocked a connection, and the stalls soon after one."""
    has_attempt = np.zeros(len(steps), bool)
    if not attempts or steps.empty:
        return has_attempt
    times = np.array([attempt.time for attempt in attempts])
    positions = np.unique(np.searchsorted(steps["end"], np.r_[times, times + blocked.RESOLUTION_SECONDS]))
    has_attempt[positions[positions < len(steps)]] = True

    during_training = has_attempt & (steps.index > 0)  # the first step holds the set-up
    follows_attempt = np.convolve(during_training, np.ones(_PREFETCH_STEPS))[: len(steps)] > 0
    seconds = steps["seconds"].to_numpy()
    is_stall = seconds > POLICY.stall * np.median(seconds)
    return np.asarray(has_attempt | (follows_attempt & is_stall))


def lacking_device_time(steps: pd.DataFrame, moves: Sequence[OnGpu]) -> Mask:
    """Flag the steps on a GPU that have only the host's time, such as the last before a kill."""
    if "device_timed" not in steps or not moves:
        return np.zeros(len(steps), bool)
    # Indexed by the number of moves so far. The first is always onto a GPU; a later one that names none is off it.
    on_gpu = [False, True]
    on_gpu += [move.index is not None or move.uuid is not None for move in moves[1:]]
    moves_so_far = np.searchsorted([move.time for move in moves], steps["end"])
    return np.asarray(np.array(on_gpu)[moves_so_far] & ~steps["device_timed"].to_numpy())
