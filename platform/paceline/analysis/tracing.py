"""Correct a sampled profile with the steps whose lines were traced.

A sample can land only where Python lets another thread run, so the time of a long operator, such
as `x in items`, shows on the line after it. A traced step gives each line its own time.
"""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from paceline.analysis.shape import Mask
from paceline.core.values import Location
from paceline.probe.events import Inspected
from paceline.storage.recording.recording import Recording

_FEWEST_STEPS = 2


def _traced_ms(recording: Recording, among: Mask) -> dict[Location, float]:
    """Each line's median time in the traced steps that lie among these."""
    ends, steps = recording.steps["end"].to_numpy(), []
    for event in recording.events(Inspected):
        at = int(np.searchsorted(ends, event.start))
        if event.lines is not None and 0 < at < len(ends) - 1 and among[at - 1] and among[at + 1]:
            steps.append({line: 1000 * seconds for line, seconds in event.lines})
    seen = Counter(line for step in steps for line in step) if len(steps) >= _FEWEST_STEPS else ()
    return {line: float(np.median([step.get(line, 0.0) for step in steps])) for line in seen}


def misplaced(recording: Recording, among: Mask, sampled: Mapping[Location, float]) -> dict[Location, Location]:
    """The statements whose samples belong to another, each with that one."""
    moves: dict[Location, Location] = {}
    traced = _traced_ms(recording, among)
    unseen = {line: ms - sampled.get(line, 0.0) for line, ms in traced.items() if sampled.get(line, 0.0) < ms / 3}
    for line, ms in sorted(sampled.items(), key=lambda pair: -pair[1]):
        # Tracing slows pure Python, so only a line that takes about the same time can be the owner.
        near = [one for one, own in unseen.items() if 0.4 * ms < own < 2.5 * ms]
        if near and traced.get(line, 0.0) < ms / 3 and ms >= 0.1 * sum(sampled.values()):
            del unseen[moves.setdefault(line, max(near, key=unseen.__getitem__))]
    return moves
