"""Replace many small operations by few large ones."""

from collections.abc import Iterable

from paceline.probe.instruments.compiler import UsesCompile
from paceline.rewriting import Patch
from paceline.rewriting.project import Project
from paceline.rules.compile.fix import compile_model
from paceline.rules.fix import Fix
from paceline.rules.fused.fix import fuse_update
from paceline.rules.tiny_operations.activations import fuse_activations

_CUT_SHORT_FACTOR = 3  # a training that the clock cut short is taken to go on for so many times as long
_MIN_STEP_MS = 1e-9  # an account with no steps has no time to divide by

_WORTH_COMPILING_SECONDS = 30  # of training: the compiler takes about as long


class TinyOperationsFix(Fix):
    """Fuses activations and the optimizer's update, and compiles the model if the training is long enough."""

    def improvements(self, project: Project) -> Iterable[Patch]:
        evidence = project.evidence
        account = evidence.account
        yield from fuse_activations(project)

        update_ms = sum(row.passes.get("optimizer", 0) for row in account.rows)
        update_share = update_ms / max(account.step_ms, _MIN_STEP_MS)
        if update_share >= evidence.policy.culprit_share:
            yield from fuse_update(project)

        model_share = sum(row.share for row in account.rows if row.passes) - update_share
        seconds = evidence.instrumented_seconds
        if evidence.recording.cut_by_clock:
            seconds *= _CUT_SHORT_FACTOR
        would_pay = seconds >= _WORTH_COMPILING_SECONDS and model_share >= evidence.policy.dominant_share
        if would_pay and not evidence.events(UsesCompile):
            yield from compile_model(project)
