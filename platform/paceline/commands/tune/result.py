"""What a `tune` concluded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from paceline.commands.tune.space import SearchPlan
from paceline.commands.tune.trials import Trial
from paceline.core.change import Change
from paceline.core.values import Interval
from paceline.study.arm import Arm

SETTINGS_FILE = "settings.toml"


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """The trials of a search, and the settings that won, if any did."""

    trials: Sequence[Trial]
    search: SearchPlan
    exhausted: bool  # every point of the space was tried
    refused_trials: Sequence[str]
    best: Change
    candidate: Change  # what was put to the fresh runs, whether or not it won
    arms: Sequence[Arm]  # of those runs: the script as it is, then the candidate
    speedup: Interval | None
    pairs: int
    importance: Mapping[str, float]
    same_result: bool
    changes_arithmetic: Sequence[str]
    code: Sequence[str]
    loss_margin: float | None
    loss_tolerance: float | None  # the margin as a share of the script's loss
    settings_file: str | None
    apply_with: str | None
