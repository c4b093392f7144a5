"""Edits of the user's source for `dtype`."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, model
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix


class DtypeFix(Fix):
    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        if value == "bfloat16":  # float16 needs a loss scaler too, whose calls are the user's to place
            return model.in_bfloat16(
                project, str(project.evidence.recording.effect.get("device", "cpu")).partition(":")[0]
            )
        return model.in_float32(project, where) if value == "float32" else ()
