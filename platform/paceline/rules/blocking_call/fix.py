"""Make a call that blocks the training less often."""

from collections.abc import Iterable

from paceline.rewriting import Patch
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix
from paceline.rules.hypothesis import Hypothesis
from paceline.rules.side_work.throttling import throttle


class BlockingCallFix(Fix):
    """Throttles the call, if it plainly only saves or logs."""

    def for_hypothesis(self, hypothesis: Hypothesis, project: Project) -> Iterable[Patch]:
        return throttle(project, hypothesis.hotspot)
