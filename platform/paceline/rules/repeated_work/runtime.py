"""Go on with a DataLoader's unfinished pass, where the script begins a new one for each batch."""

from typing import Any

from paceline.core.patching import wrap
from paceline.rules.setting import Setting


class KeepIterators(Setting):
    name = "keep_iterators"
    code = "batches = iter(loader)  # once, before the loop; then next(batches)"
    changes_arithmetic = only_measures = True

    def apply(self, value: Any) -> None:
        kept: dict[Any, Any] = {}

        @wrap(self.torch.utils.data.DataLoader, "__iter__")
        def _(original: Any) -> Any:
            def iterate(loader: Any) -> Any:
                if not self.torch.is_grad_enabled():
                    return original(loader)
                key = self.probe.loader_sites.get(loader), id(loader.dataset)
                if key not in kept or kept[key]._num_yielded >= len(kept[key]):
                    kept[key] = original(loader)
                return kept[key]

            return iterate
