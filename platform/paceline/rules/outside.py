"""The base class of each rule's attach.py, and the view of a running training that it is given.

`attach` runs beside a real training, so neither this module nor any attach.py imports numpy, pandas or torch.
"""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from paceline.analysis.kinds import StackActivity
from paceline.analysis.outside import TrainingProcess
from paceline.analysis.outside_stacks import OutsideRow
from paceline.core.catalog import classes_in_rules
from paceline.rules.hypothesis import Hypothesis
from paceline.storage.recording.snapshot import Snapshot

_STARVED_CORES = 0.3  # any process queues a little


@dataclass(frozen=True, kw_only=True)
class OutsideView:
    """A training as it is seen from outside: stack samples, and the operating system's figures."""

    snapshot: Snapshot
    ranks: Sequence[TrainingProcess]
    shown: TrainingProcess | None  # the process that the account is of
    straggler: TrainingProcess | None

    def metric(self, name: str) -> float:
        """Return the mean of a hardware metric, or 0 if it was not measured."""
        return self.snapshot.hardware.get(name) or 0.0

    @property
    def straggling_rank(self) -> int | None:
        return self.straggler.rank if self.straggler else None

    @property
    def usable_cores(self) -> float | None:
        limits = [self.metric("allowed_cpus"), self.metric("quota_cores")]
        return min((limit for limit in limits if limit), default=None)

    @property
    def busy_threads(self) -> int:
        return sum(process.busy_threads for process in self.snapshot.processes)

    @property
    def lacks_cores(self) -> bool:
        """Whether its threads queue for a core, or a quota throttles them."""
        return self.metric("run_queue_cores") + self.metric("throttled_cores") >= _STARVED_CORES

    @property
    def has_too_many_threads(self) -> bool:
        """Whether a process has a thread pool at work, and the busy threads outnumber the cores."""
        has_pool = any(process.busy_threads > 1 for process in self.snapshot.processes)
        return has_pool and self.usable_cores is not None and self.busy_threads > self.usable_cores


class Position(enum.Enum):
    """Where the hypotheses from `OutsideCause.suspect` stand in the report, against those on costly statements."""

    BEFORE_STATEMENTS = enum.auto()
    IF_NO_STATEMENT = enum.auto()
    AFTER_STATEMENTS = enum.auto()


class OutsideCause:
    """What `attach` can tell of one cause. A subclass claims costly statements, has signs of its own, or both."""

    fix: ClassVar[str]
    position: ClassVar[Position] = Position.AFTER_STATEMENTS
    # It gets the costly statements that no other cause claims.
    catch_all: ClassVar[bool] = False
    # While `suspect` sees it, it stretches whichever lines need a core or the GIL, so no line can be located.
    stretches_lines: ClassVar[bool] = False

    def claims(self, row: OutsideRow) -> bool:
        """Whether a costly statement is a case of this cause."""
        return False

    def suspect(self, view: OutsideView) -> list[Hypothesis]:
        """Return the hypotheses that something other than a costly statement supports."""
        return []


def is_loading(row: OutsideRow) -> bool:
    """Whether a row's time goes to a DataLoader, in the training process or in its workers."""
    return row.doing in (StackActivity.LOADING, StackActivity.AWAITING_WORKERS, StackActivity.IN_WORKER)


def outside_causes() -> Mapping[str, OutsideCause]:
    """Return each cause that has an attach.py, by its id."""
    return {name: cause_class() for name, cause_class in classes_in_rules("attach", OutsideCause).items()}
