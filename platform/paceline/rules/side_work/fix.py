"""Edits of the user's source for `side_work`."""

from collections.abc import Iterable

from paceline.rewriting import Patch, model, throttling
from paceline.rewriting.project import Project
from paceline.rules.cause import Hypothesis
from paceline.rules.fix import Fix


class SideWorkFix(Fix):
    def improvements(self, project: Project) -> Iterable[Patch]:
        return model.evaluate_without_gradients(project, project.evidence.policy.culprit_share)

    def for_hypothesis(self, hypothesis: Hypothesis, project: Project) -> Iterable[Patch]:
        return throttling.thin_out(project, hypothesis.hotspot) if hypothesis.hotspot else ()
