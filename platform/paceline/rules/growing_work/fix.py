"""Edits of the user's source for `growing_work`."""

from collections.abc import Iterable

from paceline.rewriting import Patch, loop_carried
from paceline.rewriting.project import Project
from paceline.rules.cause import Hypothesis
from paceline.rules.fix import Fix


class GrowingWorkFix(Fix):
    def for_hypothesis(self, hypothesis: Hypothesis, project: Project) -> Iterable[Patch]:
        return loop_carried.join_once(project, hypothesis.where)
