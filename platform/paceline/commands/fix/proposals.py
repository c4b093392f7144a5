"""The patches that the causes offer for a recording, and how long a run has to be to show their gain."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from paceline.analysis.evidence import Evidence
from paceline.commands.fix.rounds import change_of
from paceline.core.workload import text_edits as splicing
from paceline.core.workload.program import Program
from paceline.rewriting import Patch
from paceline.rewriting.project import Project
from paceline.rules.cause import Hypothesis, all_causes
from paceline.rules.finding import Finding, suspects_in
from paceline.rules.fix import fix_for
from paceline.rules.window import window_for

_MOST = 8  # in a round


def steps_to_show(evidence: Evidence, suspects: Sequence[Finding] = ()) -> int:
    general = Hypothesis("", "", wall_steps=0)
    return max(window_for(evidence, one).steps for one in [general, *(each.hypothesis for each in suspects)])


def offered(project: Project) -> tuple[list[Patch], list[Finding]]:
    """For the largest losses first, and with the suspects that they are for."""
    causes, suspects, patches = all_causes(), suspects_in(project.evidence), []
    served: list[Finding] = []
    for one in sorted(suspects, key=lambda one: (one.cause == "costly_line", one.is_general, -(one.lost_share or 1))):
        if any(
            not other.is_general and other.contains(one) and other.hypothesis.where == one.hypothesis.where
            for other in served
        ):
            continue
        own = [replace(patch, cause=one.cause) for patch in fix_for(one.cause).for_hypothesis(one.hypothesis, project)]
        patches += own
        served += [one] * bool(own)
    for name in causes:
        patches += [replace(patch, cause=name) for patch in fix_for(name).improvements(project)]
    return patches, served


def _does_the_same_job(one: Patch, other: Patch) -> bool:
    parts = [each.skips and each.skips.function for each in (one, other)]
    return one.cause is not None and (one.where, one.cause, parts[0]) == (other.where, other.cause, parts[1])


def withheld(program: Program, patches: Iterable[Patch]) -> list[str]:
    """The places of those that would show a secret."""
    return [str(patch.where) for patch in patches if patch.where and splicing.diff(program, patch.text_edits) is None]


def fitting(program: Program, patches: Iterable[Patch], kept: Sequence[Patch], refused: Sequence[Patch]) -> list[Patch]:
    """Those that are new, that go together with the kept ones, and whose lines can be stored."""
    found: list[Patch] = []
    for patch in patches:
        text_edits = change_of([*kept, patch]).text_edits
        known = any(set(patch.text_edits) == set(one.text_edits) for one in (*found, *kept, *refused))
        if known or splicing.clash(text_edits) or any(_does_the_same_job(patch, one) for one in kept):
            continue
        if splicing.diff(program, text_edits) is not None:
            found.append(patch)
    return found if any(one.cause is None for one in found) else found[:_MOST]
