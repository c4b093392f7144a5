"""Correct a sampled profile with the steps whose lines were traced.

A sample can land only where Python lets another thread run, so the time of a long operator, such
as `x in items`, shows on the line after it. A traced step gives each line its own time.
"""

from collections.abc import Mapping

import numpy as np

from paceline.core.values import Location
from paceline.probe.events import Inspected
from paceline.storage.arrays import Mask
from paceline.storage.recording.recording import Recording

_FEWEST_STEPS = 2  # a single one may have met a hiccup
_DISAGREEMENT_FACTOR = 3  # sampling and tracing differ by less on a line that both see
_SAME_TIME_FACTOR = 2.5  # tracing slows pure Python, so only a line that takes about the same time can be the owner
_LEAST_SHARE = 0.1  # a smaller line has too few samples to contradict


def misplaced_samples(
    recording: Recording, among: Mask, sampled_ms: Mapping[Location, float]
) -> dict[Location, Location]:
    """Map each statement whose samples belong to another statement to that one."""
    traced_ms = _traced_ms(recording, among)
    unsampled_ms = {}
    for line, ms in traced_ms.items():
        if sampled_ms.get(line, 0.0) < ms / _DISAGREEMENT_FACTOR:
            unsampled_ms[line] = ms - sampled_ms.get(line, 0.0)

    owners = {}
    least_ms = _LEAST_SHARE * sum(sampled_ms.values())
    for line, ms in sorted(sampled_ms.items(), key=lambda item: -item[1]):
        if ms < least_ms or traced_ms.get(line, 0.0) >= ms / _DISAGREEMENT_FACTOR:
            continue
        shortest, longest = ms / _SAME_TIME_FACTOR, ms * _SAME_TIME_FACTOR
        candidates = [other for other, other_ms in unsampled_ms.items() if shortest < other_ms < longest]
        if candidates:
            owners[line] = max(candidates, key=unsampled_ms.__getitem__)
            del unsampled_ms[owners[line]]
    return owners


def _traced_ms(recording: Recording, among: Mask) -> dict[Location, float]:
    """Each line's median time in the traced steps that lie among these."""
    ends = recording.steps["end"].to_numpy()
    steps = []
    for event in recording.events(Inspected):
        index = int(np.searchsorted(ends, event.start))
        if event.lines is not None and 0 < index < len(ends) - 1 and among[index - 1] and among[index + 1]:
            steps.append({line: 1000 * seconds for line, seconds in event.lines})
    if len(steps) < _FEWEST_STEPS:
        return {}
    lines = dict.fromkeys(line for step in steps for line in step)
    return {line: float(np.median([step.get(line, 0.0) for step in steps])) for line in lines}
