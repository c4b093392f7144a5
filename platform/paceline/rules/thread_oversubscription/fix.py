"""Edits of the user's source for `thread_oversubscription`."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, conversions, process
from paceline.rewriting.project import Project
from paceline.rules.cause import Hypothesis
from paceline.rules.fix import Fix


class ThreadOversubscriptionFix(Fix):
    def for_hypothesis(self, hypothesis: Hypothesis, project: Project) -> Iterable[Patch]:
        return [
            *conversions.multiply_in_torch(project, hypothesis.where),
            *super().for_hypothesis(hypothesis, project),
        ]

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        return process.variable_at_start(project, "OPENBLAS_NUM_THREADS", value, f"limit NumPy's threads to {value}")
