"""Spend less on evaluating, saving and logging. Each edit has a module beside this one."""

from collections.abc import Iterable

from paceline.rewriting import Patch
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix
from paceline.rules.hypothesis import Hypothesis
from paceline.rules.side_work.no_grad import evaluate_under_no_grad
from paceline.rules.side_work.throttling import throttle


class SideWorkFix(Fix):
    """Throttles the work, or spares an evaluation its graph."""

    def for_hypothesis(self, hypothesis: Hypothesis, project: Project) -> Iterable[Patch]:
        return throttle(project, hypothesis.hotspot)

    def improvements(self, project: Project) -> Iterable[Patch]:
        return evaluate_under_no_grad(project)
