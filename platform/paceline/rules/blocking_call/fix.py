"""Edits of the user's source for `blocking_call`."""

from collections.abc import Iterable

from paceline.rewriting import Patch, throttling
from paceline.rewriting.project import Project
from paceline.rules.cause import Hypothesis
from paceline.rules.fix import Fix


class BlockingCallFix(Fix):
    def for_hypothesis(self, hypothesis: Hypothesis, project: Project) -> Iterable[Patch]:
        return throttling.thin_out(project, hypothesis.hotspot) if hypothesis.hotspot else ()
