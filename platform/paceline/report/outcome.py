"""What a study concluded. Its command builds it; reports and MLflow show it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from paceline.analysis.account import NO_ACCOUNT, Account
from paceline.analysis.differences import StatementChange
from paceline.analysis.headroom import Headroom
from paceline.analysis.job import Job
from paceline.analysis.profile import LineTime
from paceline.analysis.trace.evidence import TraceEvidence
from paceline.analysis.verdict import Verdict
from paceline.commands.compare.gate import GateVerdict
from paceline.commands.fix.result import FixResult
from paceline.commands.retrain.trends import Restart
from paceline.commands.tune.space import SearchPlan
from paceline.commands.tune.trials import Trial
from paceline.core.change import NO_CHANGE, Change
from paceline.core.values import Interval
from paceline.core.workload.program import Description
from paceline.core.workload.text_edits import Diff
from paceline.rules.finding import Finding
from paceline.storage.recording.recording import Recording
from paceline.storage.study import Notice, RunCounts
from paceline.study.arm import Arm


@dataclass(frozen=True, kw_only=True)
class PatchFile:
    diff: Diff
    path: str
    apply_with: str
    speedup: Interval


@dataclass(frozen=True, kw_only=True)
class Tuning:
    trials: Sequence[Trial]
    search: SearchPlan
    exhausted: bool  # every point of the space was tried
    refused_trials: Sequence[str]
    best: Change
    candidate: Change  # what was put to the fresh runs, whether or not it won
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


@dataclass(frozen=True, kw_only=True)
class Outcome:
    command: str
    workload: str
    runs: RunCounts
    recording: Recording  # the one that the verdict is about
    verdict: Verdict
    account: Account = NO_ACCOUNT
    trace: TraceEvidence | None = None  # of its usual steps, if it trained on a GPU
    described: Description | None = None
    asked: Change = NO_CHANGE
    headline: Arm | None = None  # the arm that the verdict and the lines are about
    lines: Sequence[LineTime] = ()
    findings: Sequence[Finding] = ()
    other_causes: Mapping[str, str | None] = field(default_factory=dict)  # why each could not be measured, if so
    arms: Sequence[Arm] = ()
    restarts: Sequence[Restart] = ()
    job: Job | None = None
    headroom: Headroom | None = None
    tuning: Tuning | None = None
    fixed: FixResult | None = None
    patch: PatchFile | None = None  # from `fix` or `tune`
    moved: Sequence[StatementChange] = ()  # of a comparison: the statements whose time changed
    notes: Sequence[str] = ()
    tune_with: str | None = None  # the command that would tune it
    exit_code: int | None = None
    notices: Sequence[Notice] = ()
    check: GateVerdict | None = None  # of --fail-if-slower
