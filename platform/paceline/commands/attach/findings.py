"""Turn a snapshot of a running training into findings. Nothing is tested from outside, so none is proven.

The causes are in the rules' attach.py files. This module decides which statements are costly, and how sure that is.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from paceline.analysis import outside
from paceline.analysis.kinds import StackActivity
from paceline.analysis.outside_stacks import OutsideRow
from paceline.rules.finding import Finding
from paceline.rules.hypothesis import Hypothesis
from paceline.rules.outside import OutsideView, Position, outside_causes
from paceline.storage.recording.snapshot import Snapshot

# A statement that the samples came back to less often may be a passing phase, such as one save or one evaluation.
_MIN_VISITS = 4
_VISIBLE_SHARE = 0.01  # shares are shown in whole percents

ACTIVITIES = {
    StackActivity.BACKWARD: "the backward pass",
    StackActivity.UPDATE: "the optimizer's update",
    StackActivity.COLLECTIVE: "collectives",
    StackActivity.FRAMEWORK: "library code, with no line of yours",
    StackActivity.EVALUATION: "evaluation",
    StackActivity.LOADING: "making batches",
    StackActivity.AWAITING_WORKERS: "waiting for loader workers",
    StackActivity.IN_WORKER: "in a loader worker",
    StackActivity.AWAITING_THREAD: "waiting for another thread",
    StackActivity.IN_THREAD: "in a thread that the training waits for",
    StackActivity.LOOPS: "in nested Python loops",
    StackActivity.AWAITING_GPU: "waiting for the GPU",
}


@dataclass(frozen=True, kw_only=True)
class Observation(OutsideView):
    """A training as it is seen from outside, with its findings in the order to report them."""

    findings: Sequence[Finding[None]]


def analyse_snapshot(snapshot: Snapshot) -> Observation:
    """Analyse a snapshot. Of a job's ranks, the account is of the straggler, or else of the first."""
    ranks = outside.trainers_in(snapshot, on_gpu=snapshot.on_gpu)
    straggler = outside.straggler_among(ranks) if ranks else None
    shown = straggler
    if shown is None and ranks:
        shown = ranks[0]
    view = OutsideView(snapshot=snapshot, ranks=ranks, shown=shown, straggler=straggler)
    return Observation(snapshot=snapshot, ranks=ranks, shown=shown, straggler=straggler, findings=_findings(view))


def _findings(view: OutsideView) -> list[Finding[None]]:
    by_position: dict[Position, list[Finding[None]]] = {position: [] for position in Position}
    lines_are_stretched = False
    # A cause that stretches lines explains the most, so it comes first in its position.
    for name, cause in sorted(outside_causes().items(), key=lambda item: not item[1].stretches_lines):
        for hypothesis in cause.suspect(view):
            by_position[cause.position].append(Finding(cause=name, hypothesis=hypothesis, evidence=None))
            lines_are_stretched |= cause.stretches_lines

    can_locate = view.shown is not None and view.shown.trains and not lines_are_stretched
    findings = by_position[Position.BEFORE_STATEMENTS]
    findings += [_finding_at(row, view, can_locate=can_locate) for row in costly_rows(view)]
    if not findings:
        findings = by_position[Position.IF_NO_STATEMENT]
    return findings + by_position[Position.AFTER_STATEMENTS]


def costly_rows(view: OutsideView) -> list[OutsideRow]:
    """Return the statements that may cost enough to be a finding, most time first."""
    if view.shown is None or any(process.stopped for process in view.snapshot.processes):
        return []
    # Any line may be waiting for the GPU. It costs only the time in which that idles.
    least_busy, _ = view.snapshot.gpu_busy_bounds
    return [row for row in outside.hotspots_of(view.shown) if 1 - least_busy >= outside.least_share(row)]


def _finding_at(row: OutsideRow, view: OutsideView, *, can_locate: bool) -> Finding[None]:
    causes = outside_causes()
    claimants = [name for name, cause in causes.items() if cause.claims(row)]
    claimants += [name for name, cause in causes.items() if cause.catch_all]
    name = claimants[0]

    _, most_busy = view.snapshot.gpu_busy_bounds
    idles_the_gpu = row.share - most_busy >= outside.least_share(row)
    is_sure = can_locate and idles_the_gpu and row.visits >= _MIN_VISITS
    hypothesis = Hypothesis(
        _summary(row, view),
        causes[name].fix,
        row.where,
        share=row.share,
        located_from=outside.least_share(row) if is_sure else math.inf,
        rank=view.straggling_rank,
    )
    return Finding(cause=name, hypothesis=hypothesis, evidence=None)


def _summary(row: OutsideRow, view: OutsideView) -> str:
    text = f"{row.share:.0%} of the time is in this line{and_other_lines(row, view)}"
    detail = detail_of(row)
    text += f": {detail}." if detail else "."
    if view.straggling_rank is not None:
        text += f" The other ranks wait for rank {view.straggling_rank}."
    if row.doing == StackActivity.AWAITING_WORKERS and view.shown and view.shown.workers_busy is not None:
        text += f" Its workers are busy {view.shown.workers_busy:.0%} of the time."
    if row.visits < _MIN_VISITS:
        text += " That was one stretch or a few, so it may be a passing phase: look for longer, with --seconds."
    return text


def and_other_lines(costly_row: OutsideRow, view: OutsideView) -> str:
    """Say so if a finding's share is that of a whole call, and so more than its line's row in the account."""
    rows = view.shown.rows if view.shown else ()
    if any(row == costly_row and costly_row.share - row.share >= _VISIBLE_SHARE for row in rows):
        return " and the other lines of that call"
    return ""


def detail_of(row: OutsideRow) -> str:
    """Describe what a row of the account does, and where it is called from."""
    parts = []
    if row.doing:
        parts.append(ACTIVITIES[row.doing])
    if row.caller:
        parts.append(f"called from {row.caller}")
    return ", ".join(parts)
