"""Edits of the user's source for `recompilation`."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, model
from paceline.rewriting.project import Project
from paceline.rules.cause import Hypothesis
from paceline.rules.fix import Fix


class RecompilationFix(Fix):
    def for_hypothesis(self, hypothesis: Hypothesis, project: Project) -> Iterable[Patch]:
        return [*model.recompile_less(project, "dynamic"), *super().for_hypothesis(hypothesis, project)]

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        return model.recompile_less(project, "disable")
