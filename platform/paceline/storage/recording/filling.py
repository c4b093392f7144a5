"""Estimate the phases and sizes of the steps that a resting probe only stamped. Their times are measured."""

import numpy as np
import pandas as pd

from paceline.probe.stream import EVALUATION, OTHER, PHASES
from paceline.storage.recording.device_times import BUSY_COLUMNS, Table

_NEIGHBOURS = 5
_USUAL = 1.5  # times the steps around it, at most
_BAND = 3.0  # stalls within this factor of each other are taken to be of one kind


def filled(steps: pd.DataFrame) -> pd.DataFrame:
    detailed = steps["detailed"].to_numpy()
    # A rest begins only after a usual step that was chosen by chance. Others in detail are there for being unusual.
    models = np.flatnonzero(detailed[:-1] & ~detailed[1:])
    if not len(models):
        return steps
    stamped, seconds = np.flatnonzero(~detailed), steps["seconds"].to_numpy()
    nearest = (np.searchsorted(models, stamped) - 1).clip(min=0)
    around = steps[[*PHASES, "samples", "elements"]].iloc[models].rolling(_NEIGHBOURS, center=True, min_periods=1)
    near = around.median()
    usual = np.nan_to_num(near[list(PHASES)].to_numpy())
    shares = usual / np.maximum(usual.sum(axis=1, keepdims=True), 1e-12)

    phases = np.nan_to_num(steps[list(PHASES)].to_numpy())
    evaluation = phases[stamped, EVALUATION]  # an evaluation ends a rest, and is measured
    level = pd.Series(seconds).rolling(11, center=True, min_periods=1).median().to_numpy()
    rest = seconds[stamped] - evaluation
    ordinary = np.where(rest > _USUAL * level[stamped], level[stamped], rest)
    estimate = shares[nearest] * ordinary[:, None]
    estimate[:, EVALUATION] += evaluation

    # The rest of a slow step lies where it does in the slow steps of that size that have detail.
    with np.errstate(divide="ignore", invalid="ignore"):
        bands = np.floor(np.log(seconds / level / _USUAL) / np.log(_BAND))
    for band in np.unique(bands[stamped][rest > ordinary]):
        known, slow = np.flatnonzero(detailed & (bands == band)), (bands[stamped] == band) & (rest > ordinary)
        known = known[(known > 0) & ((phases[known, EVALUATION] == 0) | usual[:, EVALUATION].all())]
        base = shares[(np.searchsorted(models, known) - 1).clip(min=0)] * level[known, None]
        extra = (phases[known] - base).sum(axis=0).clip(min=0) if len(known) else np.eye(len(PHASES))[OTHER]
        estimate[slow] += (rest - ordinary)[slow, None] * extra / extra.sum()

    columns = {name: column.to_numpy(copy=True) for name, column in steps.items()}
    for at, name in enumerate(PHASES):
        columns[name][stamped] += estimate[:, at] - phases[stamped, at]  # a phase that was never seen stays NaN
    for name in ("samples", "elements"):
        columns[name][stamped] = near[name].to_numpy()[nearest]
    columns["guessed"][stamped] = False
    if BUSY_COLUMNS[0] in steps:
        busy = _busy_by_phase(steps, models, nearest, stamped, np.nan_to_num(estimate))
        for at, name in enumerate(BUSY_COLUMNS):
            columns[name][stamped] = busy[:, at]
    return pd.DataFrame(columns, index=steps.index, copy=False)


def _busy_by_phase(steps: pd.DataFrame, models: Table, nearest: Table, stamped: Table, phases: Table) -> Table:
    """The GPU is taken to be as busy as in the steps around, and at least as busy as a step's own mark shows."""
    around = steps[list(BUSY_COLUMNS)].iloc[models].rolling(_NEIGHBOURS, center=True, min_periods=1).median()
    busy = np.minimum(np.nan_to_num(around.to_numpy()[nearest]), phases)
    rest = phases - busy
    missing = (steps[list(BUSY_COLUMNS)].to_numpy()[stamped].sum(axis=1) - busy.sum(axis=1)).clip(min=0)
    return np.asarray(busy + rest * (missing / np.maximum(rest.sum(axis=1), 1e-12)).clip(max=1)[:, None])
