"""Estimate the phases and sizes of the steps that the probe only timestamped, in sampling mode.

The total time of such a step is measured. It is divided among the phases as in the reference steps around it. A
reference step is the last detailed step before a period of sampling mode.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from paceline.probe.stream import EVALUATION, OTHER, PHASES
from paceline.storage.arrays import TINY_SECONDS, Floats
from paceline.storage.recording.device_times import BUSY_COLUMNS

_REFERENCE_WINDOW = 5  # reference steps in a median, so that an odd one does not decide
_LEVEL_WINDOW_STEPS = 11  # steps in the median that gives the usual step time at each point
_SLOW_FACTOR = 1.5  # a step that takes more than this many times the usual time is slow
_BAND_FACTOR = 3.0  # slow steps within this factor of each other are taken to be of one kind
_SIZE_COLUMNS = ("samples", "elements")


def fill_timestamped_steps(steps: pd.DataFrame) -> pd.DataFrame:
    """Return `steps` with estimates in those that are not `detailed`."""
    detailed = steps["detailed"].to_numpy()
    # Sampling mode begins only after a usual step that was chosen by chance. Other detailed steps are there for
    # being unusual, and would bias the estimate.
    references = np.flatnonzero(detailed[:-1] & ~detailed[1:])
    if not len(references):
        return steps
    return _Estimator(steps, references).filled_steps()


class _Estimator:
    """The arrays that the estimates share. `_timestamped` and `_references` hold positions in the table of steps."""

    def __init__(self, steps: pd.DataFrame, references: NDArray[np.intp]) -> None:
        self._steps = steps
        self._references = references
        self._detailed = steps["detailed"].to_numpy()
        self._timestamped = np.flatnonzero(~self._detailed)
        self._nearest = self._reference_before(self._timestamped)
        self._seconds = steps["seconds"].to_numpy()
        self._level = (
            pd.Series(self._seconds).rolling(_LEVEL_WINDOW_STEPS, center=True, min_periods=1).median().to_numpy()
        )
        self._stored_phases = np.nan_to_num(steps[list(PHASES)].to_numpy())

        usual_phases = np.nan_to_num(self._reference_medians(PHASES))
        self._usual_shares = usual_phases / np.maximum(usual_phases.sum(axis=1, keepdims=True), TINY_SECONDS)
        self._always_evaluates = usual_phases[:, EVALUATION].all()

    def filled_steps(self) -> pd.DataFrame:
        timestamped = self._timestamped
        phases = self._estimate_phases()
        columns = {name: column.to_numpy(copy=True) for name, column in self._steps.items()}
        for number, name in enumerate(PHASES):
            # Added and not assigned, so that a phase that was never seen stays NaN.
            columns[name][timestamped] += phases[:, number] - self._stored_phases[timestamped, number]
        sizes = self._reference_medians(_SIZE_COLUMNS)
        for number, name in enumerate(_SIZE_COLUMNS):
            columns[name][timestamped] = sizes[self._nearest, number]
        columns["guessed"][timestamped] = False
        if BUSY_COLUMNS[0] in self._steps:
            busy = self._estimate_gpu_busy(np.nan_to_num(phases))
            for number, name in enumerate(BUSY_COLUMNS):
                columns[name][timestamped] = busy[:, number]
        return pd.DataFrame(columns, index=self._steps.index, copy=False)

    def _reference_before(self, positions: NDArray[np.intp]) -> NDArray[np.intp]:
        return (np.searchsorted(self._references, positions) - 1).clip(min=0)

    def _reference_medians(self, columns: tuple[str, ...]) -> Floats:
        """For each reference step, the medians of these columns over the reference steps around it."""
        references = self._steps[list(columns)].iloc[self._references]
        return np.asarray(references.rolling(_REFERENCE_WINDOW, center=True, min_periods=1).median())

    def _estimate_phases(self) -> Floats:
        timestamped = self._timestamped
        evaluation = self._stored_phases[timestamped, EVALUATION]  # an evaluation ends sampling mode, so it is measured
        training = self._seconds[timestamped] - evaluation
        level = self._level[timestamped]
        ordinary = np.where(training > _SLOW_FACTOR * level, level, training)
        phases: Floats = self._usual_shares[self._nearest] * ordinary[:, None]
        phases[:, EVALUATION] += evaluation

        # A slow step's excess goes to the phases in which the detailed steps that are about as slow have theirs.
        is_slow = training > ordinary
        with np.errstate(divide="ignore", invalid="ignore"):
            bands = np.floor(np.log(self._seconds / self._level / _SLOW_FACTOR) / np.log(_BAND_FACTOR))
        for band in np.unique(bands[timestamped][is_slow]):
            in_band = (bands[timestamped] == band) & is_slow
            weights = self._excess_by_phase(np.flatnonzero(self._detailed & (bands == band)))
            phases[in_band] += (training - ordinary)[in_band, None] * weights / weights.sum()
        return phases

    def _excess_by_phase(self, slow_steps: NDArray[np.intp]) -> Floats:
        """Sum the time that these detailed steps took beyond the usual. With no such step, all is in `other`."""
        is_comparable = (self._stored_phases[slow_steps, EVALUATION] == 0) | self._always_evaluates
        slow_steps = slow_steps[(slow_steps > 0) & is_comparable]  # the first step holds the set-up
        if not len(slow_steps):
            return np.asarray(np.eye(len(PHASES))[OTHER])
        usual = self._usual_shares[self._reference_before(slow_steps)] * self._level[slow_steps, None]
        return np.asarray((self._stored_phases[slow_steps] - usual).sum(axis=0).clip(min=0))

    def _estimate_gpu_busy(self, phases: Floats) -> Floats:
        """Take the GPU to be as busy as in the steps around, and at least as busy as a step's own mark shows."""
        usual = np.nan_to_num(self._reference_medians(BUSY_COLUMNS)[self._nearest])
        busy = np.minimum(usual, phases)
        idle = phases - busy
        measured = self._steps[list(BUSY_COLUMNS)].to_numpy()[self._timestamped].sum(axis=1)
        shortfall = (measured - busy.sum(axis=1)).clip(min=0)
        share_of_idle = (shortfall / np.maximum(idle.sum(axis=1), TINY_SECONDS)).clip(max=1)
        return np.asarray(busy + idle * share_of_idle[:, None])
