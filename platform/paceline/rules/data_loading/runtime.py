"""Index a TensorDataset once for each batch, not once for each row."""

from typing import Any

from paceline.probe import hook_points
from paceline.probe.instruments.loaders import TrainingLoader, tensors_behind
from paceline.rules.setting import Setting, TuningFacts


class BatchedFetch(Setting):
    """Replaces the fetch and the default collate by one indexing of each tensor."""

    name = "batched_fetch"
    code = "batches = ((x[rows], y[rows]) for rows in torch.randperm(len(x)).split(batch_size))"

    @classmethod
    def why_no_effect(cls, facts: TuningFacts) -> str | None:
        plain = any(loader.tensors for loader in facts.events(TrainingLoader))
        return None if plain else "it needs a DataLoader over a TensorDataset"

    def apply(self, value: Any) -> None:
        data = self.torch.utils.data

        @hook_points.MAP_FETCH.around
        def _(original: Any) -> Any:
            def fetch(fetcher: Any, indices: Any) -> Any:
                found = tensors_behind(data, fetcher) if fetcher.auto_collation else None
                if found is None:
                    return original(fetcher, indices)
                tensors, subsets = found
                for subset in subsets:
                    indices = [subset[index] for index in indices]
                rows = self.torch.as_tensor(indices)
                return [tensor[rows] for tensor in tensors]

            return fetch
