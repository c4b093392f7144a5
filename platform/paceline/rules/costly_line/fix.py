"""Edits of the user's source for `costly_line`."""

from collections.abc import Iterable

from paceline.rewriting import Patch, caching, lookups, loop_carried
from paceline.rewriting.project import Project
from paceline.rules.cause import Hypothesis
from paceline.rules.fix import Fix


class CostlyLineFix(Fix):
    def for_hypothesis(self, hypothesis: Hypothesis, project: Project) -> Iterable[Patch]:
        yield from loop_carried.join_once(project, hypothesis.where)
        yield from lookups.by_hash(project, hypothesis.where)
        yield from caching.compute_once(project, hypothesis.hotspot.top.path if hypothesis.hotspot else ())
