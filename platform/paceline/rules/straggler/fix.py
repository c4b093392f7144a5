"""Have the rank that the others wait for do its extra work less often."""

from collections.abc import Iterable

from paceline.rewriting import Patch
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix
from paceline.rules.hypothesis import Hypothesis
from paceline.rules.side_work.throttling import throttle


class StragglerFix(Fix):
    """Throttles what the slow rank alone saves, logs or evaluates."""

    def for_hypothesis(self, hypothesis: Hypothesis, project: Project) -> Iterable[Patch]:
        return throttle(project, hypothesis.hotspot)
