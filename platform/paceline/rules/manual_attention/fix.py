"""Edits of the user's source for `manual_attention`."""

from collections.abc import Iterable

from paceline.rewriting import Patch, attention
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix


class ManualAttentionFix(Fix):
    def improvements(self, project: Project) -> Iterable[Patch]:
        return attention.fuse(project)
