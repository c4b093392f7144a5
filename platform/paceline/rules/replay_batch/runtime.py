"""Train on one batch over and over, which shows the most that faster loading could gain."""

import itertools
from typing import Any

from paceline.core.patching import wrap
from paceline.rules.setting import Setting


class ReplayBatch(Setting):
    name = "replay_batch"
    code = "train on one batch, over and over"
    changes_arithmetic = only_measures = True

    def apply(self, value: Any) -> None:
        batches: dict[Any, Any] = {}

        @wrap(self.torch.utils.data.DataLoader, "__iter__")
        def _(original: Any) -> Any:
            def iterate(loader: Any) -> Any:
                if not self.torch.is_grad_enabled():
                    return original(loader)
                if (site := (self.probe.loader_sites.get(loader), type(loader.dataset))) not in batches:
                    batches[site] = next(original(loader))
                try:
                    return itertools.repeat(batches[site], len(loader))
                except TypeError:  # a stream of unknown length: the run's step limit ends it
                    return itertools.repeat(batches[site])

            return iterate
