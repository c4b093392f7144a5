"""What a `compare` stores: its options, its arms, the length of its runs, and their labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from paceline.core.change import Change, Value
from paceline.storage.recording.info import Labels

PILOT = -1  # the round of a profiling run, which is not compared


@dataclass(frozen=True, kw_only=True)
class ComparePlan:
    """The options of `compare`."""

    vary: Mapping[str, Sequence[Value]]
    names: Sequence[str]  # of the workloads
    repeats: int | None
    fail_if_slower: float | None  # percent
    stored: bool = False  # its arms are copies of real runs, one each


@dataclass(frozen=True, kw_only=True)
class ArmPlan:
    """One workload with one combination of the varied values. The first arm is the baseline."""

    name: str
    program: int  # the index of its workload
    settings: Change
    node: str | None
    ranks: int | None = None  # in all
    card: str | None = None  # its GPU's UUID, if the node has unlike ones


@dataclass(frozen=True, kw_only=True)
class CompareLabels(Labels):
    """The labels of a run of `compare`. A round runs each arm once, and runs are paired by it."""

    arm: int
    round: int
    survey: bool = False  # it looks for an epoch's end, and is not timed


@dataclass
class CompareDecisions:
    """What `compare` stores in decisions.json."""

    arms: list[ArmPlan] = field(default_factory=list)
    steps: int | None = None  # at which runs are cut, if the script is too long for the budget
    lengths: list[int] | None = None  # with --fail-if-slower: the steps of each arm's runs, if they are cut
