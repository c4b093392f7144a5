"""Time optimizer updates, and count those that a GradScaler skips."""

import sys
from typing import Any

import torch

from paceline.core.patching import followed_by, uncompiled, wrap
from paceline.probe import frames, hook_points
from paceline.probe.state import ProbeState
from paceline.probe.stream import OTHER
from paceline.probe.tracking.tracker import Tracker

_compiling = torch.compiler.is_dynamo_compiling


def watch_optimizers(state: ProbeState) -> tuple[Any, Any]:
    """Return torch's handles of the hooks before and after an update."""
    tracker = state.tracker

    # Dynamo cannot trace sys._getframe, so it runs torch's hook loop eagerly and compiles the rest.
    @uncompiled
    def before(optimizer: Any, args: Any, kwargs: Any) -> None:
        try:
            tracker.begin_update(sys._getframe(1))
        except Exception as error:
            tracker.error_guard.absorb(error)

    @uncompiled
    def after(optimizer: Any, args: Any, kwargs: Any) -> None:
        try:
            tracker.end_update(optimizer, sys._getframe(1))
        except Exception as error:
            tracker.error_guard.absorb(error)

    @tracker.error_guard
    def note_new(optimizer: Any) -> None:
        tracker.note_optimizer(optimizer)
        state.optimizer_sites[optimizer] = frames.caller()

    wrap(torch.optim.Optimizer, "__init__")(followed_by(note_new))
    return hook_points.before_update(before), hook_points.after_update(after)


def watch_scaler(tracker: Tracker) -> None:
    """Record the loss as it was before scaling, and end a step also where an overflow skips its update."""

    def progress() -> tuple[bool, int, int]:
        return tracker.in_sampling_mode, len(tracker.timestamps), tracker.other_updates

    @tracker.error_guard
    def count_skipped_update(optimizer: Any) -> None:
        tracker.wake(OTHER)
        tracker.end_update(optimizer, None)

    @hook_points.SCALER_SCALE.around
    def _(original: Any) -> Any:
        def scale(self: Any, outputs: Any) -> Any:
            if not (_compiling() or tracker.in_sampling_mode) and self.is_enabled():
                tracker.unscaled_loss = outputs
            return original(self, outputs)

        return scale

    @wrap(torch.amp.GradScaler, "step")
    def _(original: Any) -> Any:
        def step(self: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            if _compiling():
                return original(self, optimizer, *args, **kwargs)
            earlier = progress()
            result = original(self, optimizer, *args, **kwargs)
            was_skipped = earlier == progress() if tracker.in_sampling_mode else tracker.passes
            if was_skipped:
                count_skipped_update(optimizer)
            return result

        return step
