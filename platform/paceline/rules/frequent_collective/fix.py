"""Edits of the user's source for `frequent_collective`."""

from collections.abc import Iterable

from paceline.rewriting import Patch, collectives
from paceline.rewriting.project import Project
from paceline.rules.cause import Hypothesis
from paceline.rules.fix import Fix


class FrequentCollectiveFix(Fix):
    def for_hypothesis(self, hypothesis: Hypothesis, project: Project) -> Iterable[Patch]:
        yield from collectives.only_when_read(project, hypothesis.where)
        yield from collectives.without_barrier(project, hypothesis.where)
