"""Index a TensorDataset once for each batch, not once for each row."""

from typing import Any

from paceline.core.patching import wrap
from paceline.probe.instruments.loaders import TrainingLoader, tensors_behind
from paceline.rules.setting import ScriptFacts, Setting


class BatchedFetch(Setting):
    name = "batched_fetch"
    code = "batches = ((x[rows], y[rows]) for rows in torch.randperm(len(x)).split(batch_size))"

    @classmethod
    def why_idle(cls, look: ScriptFacts) -> str | None:
        plain = any(loader.tensors for loader in look.events(TrainingLoader))
        return None if plain else "it needs a DataLoader over a TensorDataset"

    def apply(self, value: Any) -> None:
        data = self.torch.utils.data

        @wrap(data._utils.fetch._MapDatasetFetcher, "fetch")
        def _(original: Any) -> Any:
            def fetch(fetcher: Any, indices: Any) -> Any:
                if not fetcher.auto_collation or (found := tensors_behind(data, fetcher)) is None:
                    return original(fetcher, indices)
                for subset in found[1]:
                    indices = [subset[index] for index in indices]
                rows = self.torch.as_tensor(indices)
                return [tensor[rows] for tensor in found[0]]

            return fetch
