"""Edits of the user's source for `slow_dtype`."""

from collections.abc import Iterable

from paceline.analysis.kinds import Kind
from paceline.rewriting import Patch
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix, patches_for


class SlowDtypeFix(Fix):
    def improvements(self, project: Project) -> Iterable[Patch]:
        recording = project.evidence.recording
        native = recording.gpu is not None or "bfloat16" in (recording.info.machine.cpu_types or ())
        computes = project.evidence.account.share_of(Kind.MODEL) >= project.evidence.policy.dominant_share
        fits = native and computes and recording.effect.get("dtype") == "float32"
        return patches_for({"dtype": "bfloat16"}, project, None) if fits else ()
