"""What a command is. Its state is its study's recordings: it asks for what they lack, and reads them.

So `resume` is the same code started again, and `report` gives the same result without running anything.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Protocol

from paceline.analysis.account import Account, account_of
from paceline.analysis.evidence import Evidence
from paceline.analysis.verdict import Verdict, main_lines
from paceline.cluster.nodes import Node
from paceline.cluster.runner.request import Request
from paceline.commands.diagnose import sections as diagnosing
from paceline.core.errors import WorkloadError
from paceline.core.workload.program import Program
from paceline.report import jobs, notes
from paceline.report.outcome import Outcome
from paceline.rules.finding import Finding, account_with, other_causes, ranked
from paceline.storage.recording.recording import Recording
from paceline.storage.study import Study


@dataclass(frozen=True)
class Batch:
    """Blocks that can run side by side. The runs of one block share a node, and go one at a time in random order."""

    blocks: Sequence[Sequence[Request]]
    doing: str
    again: bool = False  # also if the study has a block with the same labels
    until: Callable[[], bool] = lambda: False  # asked after each block; the end of the budget always stops it


class Context(Protocol):
    """What the engine tells a command that is planning."""

    programs: Sequence[Program]
    storage: str | None  # Optuna's, with its password

    @property
    def nodes(self) -> Sequence[Node]: ...

    @property
    def slots(self) -> int:
        """How many blocks can run at once."""

    def nodes_for(self, request: Request) -> Sequence[Node]:
        """Those that such a run can go to. A training on a GPU keeps to one kind of it."""

    def seconds_left(self) -> float: ...

    def say(self, text: str) -> None: ...


class Command:
    name: ClassVar[str]

    def __init__(self, study: Study) -> None:
        self.study, self.options = study, study.options
        self._seen: set[Path] = set()

    def batches(self, context: Context) -> Iterator[Batch]:
        """Each has been run when the next is asked for."""
        raise NotImplementedError

    def read(self) -> Outcome:
        raise NotImplementedError

    def recordings(self) -> Iterator[Recording]:
        self._seen.clear()
        return self.new_recordings()

    def new_recordings(self) -> Iterator[Recording]:
        """Those that have ended since the last call of either."""
        folders = [folder for folder in self.study.usable_folders() if folder not in self._seen]
        self._seen.update(folders)
        return map(Recording, folders)

    def arrived_recordings(self) -> Iterator[Recording]:
        """The same between two batches, with no look at the folders of thousands of earlier runs."""
        arrived, self.study.arrivals = self.study.arrivals, []
        folders = sorted(folder for folder in arrived if folder not in self._seen and self.study.info(folder))
        self._seen.update(folders)
        return map(Recording, folders)

    @staticmethod
    def require_steps(recording: Recording) -> None:
        if (why := notes.why_useless(recording)) is not None:
            raise WorkloadError(why)

    def outcome(
        self, recording: Recording, verdict: Verdict, own_notes: Sequence[str], account: Account | None = None
    ) -> Outcome:
        """What every command reports. Each adds its own parts."""
        return Outcome(
            command=self.name,
            workload=self.study.plan.title,
            runs=self.study.count_runs(),
            recording=recording,
            verdict=verdict,
            account=account or account_of(recording, verdict.judged),
            described=self.study.plan.workloads[0],
            asked=self.options.settings,
            notes=[*own_notes, *notes.on_study(self.study)],
        )

    def outcome_with_findings(
        self, evidence: Evidence, suspects: Sequence[Finding], own_notes: Sequence[str], closer: Evidence | None = None
    ) -> Outcome:
        recording, verdict = evidence.recording, evidence.verdict
        own_notes = [
            *diagnosing.unsettled_tests(suspects),
            *own_notes,
            *jobs.notes(closer or evidence),
            *notes.on_recording(recording, verdict),
        ]
        return replace(
            self.outcome(
                recording,
                verdict,
                own_notes,
                account_with(closer if closer and not verdict.changes else evidence, suspects),
            ),
            lines=main_lines(recording, verdict),
            trace=(closer or evidence).trace,
            findings=ranked(suspects),
            job=evidence.job,
            other_causes=other_causes(suspects, closer or evidence),
        )
