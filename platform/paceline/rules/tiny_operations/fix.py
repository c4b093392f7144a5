"""Edits of the user's source for `tiny_operations`."""

from collections.abc import Iterable

from paceline.probe.instruments.compiler import UsesCompile
from paceline.rewriting import Patch, activations, model
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix
from paceline.rules.tiny_operations.detect import _WORTH_COMPILING_SECONDS


class TinyOperationsFix(Fix):
    def improvements(self, project: Project) -> Iterable[Patch]:
        evidence, account = project.evidence, project.evidence.account
        yield from activations.fuse(project)
        update = sum(row.passes.get("optimizer", 0) for row in account.rows) / max(account.step_ms, 1e-9)
        if update >= evidence.policy.culprit_share:
            yield from model.fuse_update(project)
        passes = sum(row.share for row in account.rows if row.passes) - update
        long = evidence.gauged_seconds * (3 if evidence.recording.cut_by_clock else 1) >= _WORTH_COMPILING_SECONDS
        if long and passes >= evidence.policy.dominant_share and not evidence.events(UsesCompile):
            yield from model.compile_model(project)
