"""What a study concluded. Its command builds it; reports and MLflow show it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from paceline.analysis.account import NO_ACCOUNT, Account
from paceline.analysis.differences import Moved
from paceline.analysis.headroom import Headroom
from paceline.analysis.job import Job
from paceline.analysis.profile import LineTime
from paceline.analysis.trace.evidence import TraceEvidence
from paceline.analysis.verdict import Verdict
from paceline.core.change import NO_CHANGE, Change
from paceline.core.values import Ratio
from paceline.findings.arm import Arm
from paceline.findings.finding import Finding
from paceline.findings.fixing import Tested
from paceline.findings.gate import Check
from paceline.findings.retraining import Restart
from paceline.findings.space import SearchPlan
from paceline.findings.trials import Trial
from paceline.recording.recording import Recording
from paceline.store.study import Notice, RunCounts
from paceline.workload.program import Description
from paceline.workload.splicing import Diff


@dataclass(frozen=True, kw_only=True)
class PatchFile:
    diff: Diff
    path: str
    apply_with: str
    speedup: Ratio


@dataclass(frozen=True, kw_only=True)
class Fixed:
    patch: PatchFile | None
    whole: Tested | None
    changes: Sequence[Tested]
    tried: Sequence[tuple[Tested, str]]  # the others, each with why it is left out
    remaining: Sequence[Finding]  # with the patch applied, at the lines of the user's files
    try_with: str | None


@dataclass(frozen=True, kw_only=True)
class Tuning:
    trials: Sequence[Trial]
    search: SearchPlan
    best: Change
    candidate: Change  # what was put to the fresh runs, whether or not it won
    speedup: Ratio | None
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
    fixed: Fixed | None = None
    patch: PatchFile | None = None  # from `fix` or `tune`
    moved: Sequence[Moved] = ()  # of a comparison: the statements whose time changed
    notes: Sequence[str] = ()
    tune_with: str | None = None  # the command that would tune it
    exit_code: int | None = None
    notices: Sequence[Notice] = ()
    check: Check | None = None  # of --fail-if-slower
