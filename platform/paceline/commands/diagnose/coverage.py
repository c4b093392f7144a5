"""How much of a training a diagnosis has seen, and which budget would see more."""

import math
from dataclasses import dataclass

from paceline.analysis.evidence import Evidence
from paceline.probe.events import Limit
from paceline.storage.recording.info import Status

_PROFILING_SHARE = 0.5  # about so much of a budget goes to the profiling run
_START_UP_SECONDS = 30
_SECONDS_PER_MINUTE = 60
_FURTHER_FACTOR = 10  # the note says "ten times as far"


@dataclass(frozen=True)
class Reach:
    """A step, the time that the training takes to get there, and the budget to suggest."""

    step: int
    seconds: float
    suggested_budget: int


def onset_out_of_reach(real_training: Evidence, budget: float) -> Reach | None:
    """Return where the training gets slow, if a profiling run within the budget would not get there."""
    verdict, recording = real_training.verdict, real_training.recording
    if not verdict.changes:
        return None
    step = int(verdict.numbers[verdict.slow.argmax()])
    seconds = float(recording.steps["done"].loc[step] - recording.info.clock)
    if seconds >= _PROFILING_SHARE * budget:
        return Reach(step, seconds, _budget_to_profile(seconds))
    return None


def cut_short_at(profile: Evidence) -> Reach | None:
    """Return how far a profiling run got, if its time ran out."""
    recording = profile.recording
    if recording.stopped_by != Limit.TIME and recording.info.status != Status.OUT_OF_TIME:
        return None
    seconds = float(recording.steps["seconds"].sum())
    return Reach(profile.verdict.steps, seconds, _budget_to_profile(_FURTHER_FACTOR * seconds))


def _budget_to_profile(seconds: float) -> int:
    minutes = math.ceil((seconds / _PROFILING_SHARE + _START_UP_SECONDS) / _SECONDS_PER_MINUTE)
    return minutes * _SECONDS_PER_MINUTE
