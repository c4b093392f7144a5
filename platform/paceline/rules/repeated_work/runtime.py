"""Go on with a DataLoader's unfinished pass, where the script begins a new one for each batch."""

from typing import Any

from paceline.probe import hook_points
from paceline.rules.setting import Setting


class KeepIterators(Setting):
    """Keeps one iterator for each loader's line and dataset, until it is used up."""

    name = "keep_iterators"
    code = "batches = iter(loader)  # once, before the loop; then next(batches)"
    changes_arithmetic = only_measures = True

    def apply(self, value: Any) -> None:
        kept: dict[Any, Any] = {}

        @hook_points.LOADER_ITER.around
        def _(original: Any) -> Any:
            def iterate(loader: Any) -> Any:
                if not self.torch.is_grad_enabled():
                    return original(loader)
                key = self.probe.loader_site(loader), id(loader.dataset)
                if key not in kept or kept[key]._num_yielded >= len(kept[key]):
                    kept[key] = original(loader)
                return kept[key]

            return iterate
