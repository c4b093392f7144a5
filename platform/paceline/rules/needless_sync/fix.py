"""Edits of the user's source for `needless_sync`."""

from collections.abc import Iterable

from paceline.rewriting import Patch, collectives
from paceline.rewriting.project import Project
from paceline.rules.cause import Hypothesis
from paceline.rules.fix import Fix


class NeedlessSyncFix(Fix):
    def for_hypothesis(self, hypothesis: Hypothesis, project: Project) -> Iterable[Patch]:
        return collectives.no_sync(project, hypothesis.where)
