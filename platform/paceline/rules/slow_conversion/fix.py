"""Edits of the user's source for `slow_conversion`."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, conversions
from paceline.rewriting.project import Project
from paceline.rules.cause import Hypothesis
from paceline.rules.fix import Fix
from paceline.rules.slow_conversion.detect import reads_a_frame


class SlowConversionFix(Fix):
    def for_hypothesis(self, hypothesis: Hypothesis, project: Project) -> Iterable[Patch]:
        yield from super().for_hypothesis(hypothesis, project)
        if hypothesis.hotspot is not None and reads_a_frame(hypothesis.hotspot.top):
            yield from conversions.frame_as_array(project, hypothesis.hotspot.top.path)

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        return conversions.join_arrays(project, where)
