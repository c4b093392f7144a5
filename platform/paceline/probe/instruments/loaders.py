"""The training's DataLoader: the line that made it, what it reads, and each start of its workers."""

import weakref
from dataclasses import dataclass, replace
from typing import Any

from paceline.core.values import Location
from paceline.probe import frames, hook_points
from paceline.probe.events import Event, Reading
from paceline.probe.plugins import Instrument


@dataclass(frozen=True, kw_only=True)
class TrainingLoader(Reading):
    """The DataLoader that was last started with gradients on."""

    kind = "data_loading"
    site: Location | None
    tensors: bool  # whether it reads a plain TensorDataset
    dataset: str = ""
    passes: int = 0  # begun at this line so far
    batches: int | None = None  # in a whole pass
    asked_at: Location | None = None
    on_gpu: bool = False  # its batches are; a forked worker cannot touch them


@dataclass(frozen=True, kw_only=True)
class WorkersStarted(Event):
    """A DataLoader starts its worker processes."""

    kind = "workers_started"
    site: Location | None
    new_loader: bool


def tensors_behind(data: Any, reader: Any) -> tuple[Any, list[Any]] | None:
    """For a loader or its fetcher: the tensors of a plain TensorDataset, and the subsets that lie over it."""
    dataset, subsets = reader.dataset, []
    while type(dataset) is data.Subset:
        subsets.append(dataset.indices)
        dataset = dataset.dataset
    plain = type(dataset) is data.TensorDataset and reader.collate_fn is data.default_collate
    return (dataset.tensors, subsets) if plain else None


class Loaders(Instrument):
    """Notes each pass over a DataLoader that begins with gradients on."""

    name = "loaders"
    _latest: TrainingLoader | None = None
    # Of the loader that was started last before the first step:
    _training_site: Location | None = None
    training_batches: int | None = None
    training_restarted_at = 0  # the steps that had been made when it last began

    def install(self) -> None:
        self._passes: dict[frames.Place | None, int] = {}
        self._batches: dict[Location | None, int | None] = {}
        self._used: weakref.WeakSet[Any] = weakref.WeakSet()
        hook_points.LOADER_ITER.before(self.guarded(self._note_pass))

    def _note_pass(self, loader: Any) -> None:
        if not self.torch.is_grad_enabled():
            return
        asked_at = frames.caller()
        site = frames.with_source(self.probe.loader_site(loader) or asked_at)
        reads_tensors = tensors_behind(self.torch.utils.data, loader) is not None
        batches = self._batches.get(site) or None
        if batches is None and (reads_tensors or self.probe.spec.trial):
            batches = _count_batches(loader)
        self._batches[site] = batches
        self._passes[asked_at] = self._passes.get(asked_at, 0) + 1
        if not self.probe.steps:
            self._training_site = site
            self.training_batches = batches
        elif site == self._training_site:
            self.training_restarted_at = self.probe.steps
        self._latest = TrainingLoader(
            site=site,
            tensors=reads_tensors,
            dataset=type(loader.dataset).__name__,
            passes=self._passes[asked_at],
            batches=batches,
            asked_at=frames.with_source(asked_at),
        )
        if loader.num_workers and (not loader.persistent_workers or loader._iterator is None):
            self.probe.emit(WorkersStarted(site=site, new_loader=loader not in self._used))
            self._used.add(loader)

    def read(self) -> TrainingLoader | None:
        latest, self._latest = self._latest, None
        if latest is None:
            return None
        return replace(latest, on_gpu=bool(self.probe.training_loader.on_gpu))


def _count_batches(loader: Any) -> int | None:
    """The batches in a pass. Only torch's own samplers are asked: a user's `len` could have effects."""
    batch_sampler = loader.batch_sampler
    row_sampler = getattr(batch_sampler, "sampler", None)
    if not all(type(sampler).__module__.startswith("torch.") for sampler in (batch_sampler, row_sampler)):
        return None
    if not hasattr(row_sampler, "__len__"):  # that of an iterable dataset has none
        return None
    return len(batch_sampler)
