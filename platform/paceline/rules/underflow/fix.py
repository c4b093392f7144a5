"""Edits of the user's source for `underflow`."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, model
from paceline.rewriting.project import Project
from paceline.rules.cause import Hypothesis
from paceline.rules.fix import Fix, patches_for
from paceline.rules.underflow.runtime import EXP_FLOOR


class UnderflowFix(Fix):
    def for_hypothesis(self, hypothesis: Hypothesis, project: Project) -> Iterable[Patch]:
        """Each guard alone, and all together: which of them a CPU needs differs."""
        names = list(hypothesis.interventions[0].settings)[::-1]
        alone = [patch for name in names for patch in patches_for({name: True}, project, hypothesis.where)]
        return [*alone, *super().for_hypothesis(hypothesis, project)]

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        return model.clamp_exp(project, where, EXP_FLOOR)
