"""Try other rules' edits on a costly line whose cause has no name."""

from collections.abc import Iterable

from paceline.rewriting import Patch
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix
from paceline.rules.growing_work.fix import join_once
from paceline.rules.hypothesis import Hypothesis
from paceline.rules.repeated_work.lookups import search_by_hash
from paceline.rules.repeated_work.pure_calls import compute_once


class CostlyLineFix(Fix):
    """Offers the edits that go by syntax alone."""

    def for_hypothesis(self, hypothesis: Hypothesis, project: Project) -> Iterable[Patch]:
        yield from join_once(project, hypothesis.where)
        yield from search_by_hash(project, hypothesis.where)
        if hypothesis.hotspot is not None:
            yield from compute_once(project, hypothesis.hotspot.top.path)
