"""The patches that the causes offer for a recording, and how long a run has to be to show their gain."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from paceline import rewriting
from paceline.analysis.evidence import Evidence
from paceline.causes import Suspicion, all_causes
from paceline.findings.finding import Finding, suspects_in
from paceline.findings.fixing import change_of
from paceline.findings.stretch import stretch_for
from paceline.rewriting import Patch
from paceline.workload import splicing
from paceline.workload.program import Program

_MOST = 8  # in a round


def steps_to_show(evidence: Evidence, suspects: Sequence[Finding] = ()) -> int:
    general = Suspicion("", "", wall_steps=0)
    return max(stretch_for(evidence, one).steps for one in [general, *(each.suspicion for each in suspects)])


def offered(project: "rewriting.Project") -> tuple[list[Patch], list[Finding]]:
    """For the largest losses first, and with the suspects that they are for."""
    causes, suspects, patches = all_causes(), suspects_in(project.evidence), []
    served: list[Finding] = []
    for one in sorted(suspects, key=lambda one: (one.cause == "costly_line", one.is_general, -(one.lost_share or 1))):
        if any(
            not other.is_general and other.contains(one) and other.suspicion.where == one.suspicion.where
            for other in served
        ):
            continue
        own = [replace(patch, cause=one.cause) for patch in causes[one.cause].patches(one.suspicion, project)]
        patches += own
        served += [one] * bool(own)
    for name, cause in causes.items():
        patches += [replace(patch, cause=name) for patch in cause.improvements(project)]
    return patches, served


def _does_the_same_job(one: Patch, other: Patch) -> bool:
    parts = [each.skips and each.skips.function for each in (one, other)]
    return one.cause is not None and (one.where, one.cause, parts[0]) == (other.where, other.cause, parts[1])


def withheld(program: Program, patches: Iterable[Patch]) -> list[str]:
    """The places of those that would show a secret."""
    return [str(patch.where) for patch in patches if patch.where and splicing.diff(program, patch.splices) is None]


def fitting(program: Program, patches: Iterable[Patch], kept: Sequence[Patch], refused: Sequence[Patch]) -> list[Patch]:
    """Those that are new, that go together with the kept ones, and whose lines can be stored."""
    found: list[Patch] = []
    for patch in patches:
        splices = change_of([*kept, patch]).splices
        known = any(set(patch.splices) == set(one.splices) for one in (*found, *kept, *refused))
        if known or splicing.clash(splices) or any(_does_the_same_job(patch, one) for one in kept):
            continue
        if splicing.diff(program, splices) is not None:
            found.append(patch)
    return found if any(one.cause is None for one in found) else found[:_MOST]
