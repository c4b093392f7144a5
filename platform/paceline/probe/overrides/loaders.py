"""The `batch_size` and `workers` settings, for the training DataLoader alone.

A shuffled loader is changed when it is made, so that schedules built on its length come out right.
Any other is changed when it is the first to be measured or iterated with gradients on. One that is
first used with gradients off is for evaluation, and gets its own values back.
"""

from __future__ import annotations

import weakref
from typing import Any

import torch
from torch.utils.data import BatchSampler, DataLoader, SequentialSampler

from paceline.probe import frames
from paceline.probe.patching import wrap


def _set_batch_size(loader: Any, size: int | None) -> None:
    if isinstance(loader.batch_sampler, BatchSampler) and size is not None:
        loader.batch_sampler.batch_size = size
        if loader.batch_size is not None:
            vars(loader)["batch_size"] = size  # DataLoader refuses a plain assignment


def _set_workers(loader: Any, count: int) -> None:
    loader.num_workers = count
    if count == 0:
        loader.timeout, loader.prefetch_factor = 0, None
        vars(loader)["persistent_workers"] = False
    elif loader.prefetch_factor is None:
        loader.prefetch_factor = 2


def _splits_by_index(dataset: Any) -> bool:
    """Extra workers would each replay an iterable dataset in full, unless it was written for them."""
    return not isinstance(dataset, torch.utils.data.IterableDataset)


def install(settings: dict[str, Any]) -> None:
    sites: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
    originals: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
    training_sites: set[Any] = set()
    iterated: weakref.WeakSet[Any] = weakref.WeakSet()  # with gradients on

    def override(loader: Any) -> None:
        if loader in originals:
            return
        names = ("num_workers", "timeout", "prefetch_factor", "persistent_workers")
        own = {name: getattr(loader, name) for name in names}
        originals[loader] = own, getattr(loader.batch_sampler, "batch_size", None)
        training_sites.add(sites.get(loader))
        _set_batch_size(loader, settings.get("batch_size"))
        if "workers" in settings and (
            _splits_by_index(loader.dataset) or loader.num_workers > 1 or settings["workers"] <= 1
        ):
            _set_workers(loader, settings["workers"])

    @wrap(DataLoader, "__init__")
    def _(original: Any) -> Any:
        def init(self: Any, *args: Any, **kwargs: Any) -> None:
            original(self, *args, **kwargs)
            sites[self] = frames.caller()
            sampler = getattr(self.batch_sampler, "sampler", self.sampler)
            if hasattr(sampler, "__len__") and not isinstance(sampler, SequentialSampler):
                override(self)

        return init

    def on_use(original: Any) -> Any:
        def use(self: Any) -> Any:
            if not torch.is_grad_enabled():
                if self in originals and self not in iterated:
                    own, size = originals.pop(self)
                    vars(self).update(own)
                    _set_batch_size(self, size)
            elif not originals or sites.get(self) in training_sites:
                override(self)
                if original.__name__ == "__iter__":
                    iterated.add(self)
            return original(self)

        return use

    wrap(DataLoader, "__iter__")(on_use)
    wrap(DataLoader, "__len__")(on_use)
