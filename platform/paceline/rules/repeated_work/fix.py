"""Do once what the training does again and again with the same result. Each edit has a module beside this one."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix
from paceline.rules.hypothesis import Hypothesis
from paceline.rules.repeated_work.iterators import keep_iterator
from paceline.rules.repeated_work.lookups import search_by_hash
from paceline.rules.repeated_work.pure_calls import compute_once, memoize_samples


class RepeatedWorkFix(Fix):
    """Keeps a loader's iterator, memoizes samples or pure calls, or indexes a collection that is searched."""

    def for_hypothesis(self, hypothesis: Hypothesis, project: Project) -> Iterable[Patch]:
        yield from super().for_hypothesis(hypothesis, project)
        if not hypothesis.speculative or hypothesis.hotspot is None:
            return
        row = hypothesis.hotspot.top
        in_dataset = next((where for where in row.path if where.function == "__getitem__"), None)
        yield from memoize_samples(project, in_dataset)
        yield from compute_once(project, row.path)
        yield from search_by_hash(project, row.where)

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        return keep_iterator(project, where)
