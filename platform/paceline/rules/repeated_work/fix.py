"""Edits of the user's source for `repeated_work`."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, caching, loaders, lookups
from paceline.rewriting.project import Project
from paceline.rules.cause import Hypothesis
from paceline.rules.fix import Fix


class RepeatedWorkFix(Fix):
    def for_hypothesis(self, hypothesis: Hypothesis, project: Project) -> Iterable[Patch]:
        yield from super().for_hypothesis(hypothesis, project)
        if hypothesis.speculative and hypothesis.hotspot is not None:
            path = hypothesis.hotspot.top.path
            for where in [one for one in path if one.function == "__getitem__"][:1]:
                yield from caching.keep_samples(project, where)
            yield from caching.compute_once(project, path)
            yield from lookups.by_hash(project, hypothesis.hotspot.top.where)

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        return loaders.keep_iterator(project, where)
