"""Decide whether a slowdown of a running training deserves a notice. A wrong alarm costs more trust than a late one.

The detector in `analysis.shape` says whether it slowed down. A notice asks for more: a line that accounts for the
slowdown beyond chance, or else a size that no busy machine explains.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paceline.analysis.evidence import Evidence
from paceline.analysis.profile import LineTime, unplaced_share
from paceline.analysis.verdict import Verdict
from paceline.core.values import Location
from paceline.probe.events import NewStack, Stacks
from paceline.probe.stream import EVALUATION
from paceline.rules.detection import suspects_in
from paceline.rules.finding import Finding
from paceline.rules.ranking import ranked
from paceline.storage.recording.profile import Place
from paceline.storage.recording.recording import Recording

# With no line to show for it, a slowdown has to be so large, for so many seconds. A busy machine makes lesser ones.
_SLOWDOWN_AND_SECONDS_WITH_NO_LINE = (3.0, 5.0), (20.0, 2.0)
# With a line, it takes so many slow seconds, so many samples at the line, and this share of the slowdown explained.
_FEWEST_SECONDS, _FEWEST_SAMPLES, _EXPLAINED_SHARE = 1.5, 10, 0.7
_DEVIATIONS = 3.5  # it is judged many times, and each is a chance to be wrong
_SHARE_MARGIN = 0.1  # a share nearer to 0 or 1 would make its sampling error seem to vanish
_SETTLING_SECONDS = 1  # after the last step, in which the stuck one may still have been moving


@dataclass(frozen=True)
class Slowed:
    """A slowdown to tell the user of, with its likely cause if there is one."""

    evidence: Evidence
    finding: Finding | None


@dataclass(frozen=True)
class Stuck:
    """A step that does not end."""

    step: int
    seconds: float
    where: Location | None


def find_slowdown(recording: Recording) -> Slowed | None:
    evidence = Evidence(recording)
    verdict = evidence.verdict
    slow_seconds = _slow_seconds(verdict)
    if not verdict.changes or verdict.more_work or slow_seconds < _FEWEST_SECONDS:
        return None
    lines = _culprit_lines(evidence)
    findings = ranked(suspects_in(evidence))
    # That a line grows says less than a specific cause at the same line does.
    specific = [finding for finding in findings if not finding.is_general and finding.hypothesis.where in lines]
    for finding in (*specific, *findings):
        if _accounts_for_slowdown(finding, evidence, lines):
            return Slowed(evidence, finding)
    for least_slowdown, least_seconds in _SLOWDOWN_AND_SECONDS_WITH_NO_LINE:
        if (verdict.slowdown or 0) >= least_slowdown and slow_seconds >= least_seconds:
            return Slowed(evidence, next((finding for finding in findings if finding.hypothesis.explains), None))
    return None


def find_stuck_step(recording: Recording, now: float) -> Stuck | None:
    """None if it is evaluating, or moving from line to line: then the training may simply be over."""
    if recording.steps.empty:
        return None
    last_end = float(recording.steps["end"].iloc[-1])
    stacks = _main_thread_stacks(recording, after=last_end + _SETTLING_SECONDS)
    if len({stack.lines for stack in stacks}) > 1 or any(stack.phase == EVALUATION for stack in stacks):
        return None
    where = stacks[-1].lines[-1] if stacks and stacks[-1].lines else None
    return Stuck(recording.step_count, now - last_end, where)


def _slow_seconds(verdict: Verdict) -> float:
    since_onset = verdict.judged & (verdict.numbers >= (verdict.onset_step or 0))
    return float(verdict.seconds[since_onset if verdict.worsens else verdict.slow].sum())


def _culprit_lines(evidence: Evidence) -> set[Location]:
    """The lines that grew, if they explain most of the change. A busy machine stretches all, and one comes first."""
    lines = evidence.culprits(evidence.changed_lines if evidence.worsens else evidence.stall_lines[0])
    if sum(line.samples for line in lines) < _FEWEST_SAMPLES:
        return set()
    placed_excess = evidence.slow_excess * (1 - unplaced_share(evidence.recording))
    if sum(line.share for line in lines) < _EXPLAINED_SHARE * placed_excess:
        return set()
    if lines[0].place == Place.MAIN and not _grew_beyond_chance(lines, evidence.verdict):
        return set()
    return {line.where for line in lines}


def _grew_beyond_chance(lines: Sequence[LineTime], verdict: Verdict) -> bool:
    """Whether these lines' share of the step grew by more than sampling explains."""
    fast_share = sum(line.fast_ms for line in lines) / (verdict.fast_ms or np.inf)
    slow_share = sum(line.slow_ms for line in lines) / (verdict.slow_ms or np.inf)
    fast_share = np.clip(fast_share, _SHARE_MARGIN, 1 - _SHARE_MARGIN)
    slow_share = np.clip(slow_share, _SHARE_MARGIN, 1)
    all_samples = sum(line.samples for line in lines) / slow_share
    return bool(slow_share - fast_share >= _DEVIATIONS * np.sqrt(fast_share * (1 - fast_share) / all_samples))


def _accounts_for_slowdown(finding: Finding, evidence: Evidence, culprits: set[Location]) -> bool:
    hypothesis = finding.hypothesis
    if not hypothesis.where or hypothesis.constant or evidence.may_only_wait(hypothesis.where):
        return False
    is_at_culprit = not culprits.isdisjoint({hypothesis.where, *hypothesis.lines})
    if finding.is_general:  # waiting for a core stretches whichever line computes most
        return is_at_culprit and not evidence.waits_more_when_slow
    return bool(is_at_culprit or hypothesis.grows or hypothesis.explains)


def _main_thread_stacks(recording: Recording, after: float) -> list[NewStack]:
    """The samples from this time on. `Recording.profile` has only those within finished steps."""
    events = recording.events(Stacks)
    known = {stack.id: stack for event in events for stack in event.new}
    stacks = []
    for event in events:
        for time, number in zip(event.samples[::3], event.samples[2::3], strict=False):
            stack = known.get(int(number))
            if time > after and stack is not None and not stack.place:
                stacks.append(stack)
    return stacks
