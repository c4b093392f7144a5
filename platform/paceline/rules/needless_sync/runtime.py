"""Under accumulation, have DistributedDataParallel exchange the gradients only in the last pass before an update."""

import weakref
from typing import Any

from paceline.core.patching import before
from paceline.probe import hook_points
from paceline.probe.instruments.collectives import Replicated
from paceline.rules.setting import Setting


class SyncOnce(Setting):
    """Skips the exchange until as many passes have run as before earlier updates."""

    name = "sync_once"
    code = "with model.no_sync(): ...  # around every forward and backward pass but the last before an update"
    changes_arithmetic = only_measures = True  # it has to guess which pass is the last
    needs = Replicated, "it has no DistributedDataParallel"

    _passes = 0  # before the previous update
    _behind: Any = None  # the replica whose last pass was not exchanged

    def apply(self, value: Any) -> None:
        before(self.torch.nn.parallel.DistributedDataParallel, "forward", self.guarded(self._choose))
        hook_points.before_update(self.guarded(self._catch_up))

    def _choose(self, replica: Any, *_: Any) -> None:
        if self.torch.is_grad_enabled():
            replica.require_backward_grad_sync = self.probe.passes + 1 >= self._passes
            self._behind = None if replica.require_backward_grad_sync else weakref.ref(replica)

    def _catch_up(self, *_: Any) -> None:
        """Exchange the gradients if the last pass has not. An update can come early, as at the end of an epoch."""
        self._passes = max(self._passes, self.probe.passes)
        replica = None if self._behind is None else self._behind()
        self._behind = None
        if replica is None:
            return
        for weight in replica.parameters():
            if weight.grad is not None:
                self.torch.distributed.all_reduce(weight.grad, group=replica.process_group)
                weight.grad /= replica.process_group.size()
