"""Edits of the user's source for `host_transfer`."""

from collections.abc import Iterable

from paceline.rewriting import Patch, caching, devices
from paceline.rewriting.project import Project
from paceline.rules.cause import Hypothesis
from paceline.rules.fix import Fix


class HostTransferFix(Fix):
    def for_hypothesis(self, hypothesis: Hypothesis, project: Project) -> Iterable[Patch]:
        yield from devices.pin(project, hypothesis.where)
        yield from caching.compute_once(project, tuple(hypothesis.lines))
