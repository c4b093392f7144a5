"""Train on one batch over and over, which shows the most that faster loading could gain."""

import itertools
from typing import Any

from paceline.probe import hook_points
from paceline.rules.setting import Setting


class ReplayBatch(Setting):
    """Repeats each training loader's first batch for the length of an epoch."""

    name = "replay_batch"
    code = "train on one batch, over and over"
    changes_arithmetic = only_measures = True

    def apply(self, value: Any) -> None:
        batches: dict[Any, Any] = {}

        @hook_points.LOADER_ITER.around
        def _(original: Any) -> Any:
            def iterate(loader: Any) -> Any:
                if not self.torch.is_grad_enabled():
                    return original(loader)
                key = self.probe.loader_site(loader), type(loader.dataset)
                if key not in batches:
                    batches[key] = next(original(loader))
                try:
                    return itertools.repeat(batches[key], len(loader))
                except TypeError:  # a stream of unknown length: the run's step limit ends it
                    return itertools.repeat(batches[key])

            return iterate
