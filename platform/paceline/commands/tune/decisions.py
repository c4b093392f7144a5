"""What a `tune` stores beside its recordings and its Optuna study."""

from dataclasses import dataclass, field

from paceline.commands.tune.space import SearchPlan
from paceline.core.serial import STORED_AS
from paceline.core.workload.text_edits import Diff
from paceline.storage.decisions import KEY_PREFIX


@dataclass
class TuneDecisions:
    """What `tune` stores in decisions.json, so that its report needs neither the cluster nor Optuna's storage."""

    search: SearchPlan | None = None
    exhausted: bool = False  # every point of the space was tried
    # A note for each trial that the user queued outside the space.
    refused_trials: list[str] = field(default_factory=list, metadata={STORED_AS: "refused trials"})
    importance: dict[str, float] = field(default_factory=dict)
    # Each candidate that could be written as code, by its text.
    patches: dict[str, Diff] = field(default_factory=dict, metadata={KEY_PREFIX: "patch "})
