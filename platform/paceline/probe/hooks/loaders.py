"""Time each fetch from a DataLoader, count its samples, and tell a worker's probe when it makes a batch."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import dataloader, default_collate
from torch.utils.data._utils import fetch

from paceline.core.patching import wrap
from paceline.probe import frames, hook_points
from paceline.probe.state import ProbeState
from paceline.probe.tracking.forward import NAN, Feed
from paceline.probe.tracking.tracker import Tracker
from paceline.probe.unseen import first_shape


def watch_loaders(state: ProbeState, on_worker_fetch: Callable[[bool], None]) -> None:
    """`on_worker_fetch` is called in a worker, with True before it makes a batch and with False afterwards."""

    @state.error_guard
    def note_new(loader: Any) -> None:
        state.loader_sites[loader] = frames.caller()

    hook_points.LOADER_INIT.after_init(note_new)
    feeds = _Feeds(state.tracker)
    _watch_epochs(state.tracker)
    _watch_orders(state.tracker, feeds)
    _watch_batches(state.tracker, feeds)
    _watch_workers(state.error_guard(on_worker_fetch))


class _Feeds:
    """The `Feed` of each of torch's loader iterators."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._by_iterator: weakref.WeakKeyDictionary[Any, Feed] = weakref.WeakKeyDictionary()

    def _add(self, iterator: Any) -> Feed:
        batch_size = getattr(iterator._index_sampler, "batch_size", None)
        feed = self._by_iterator[iterator] = Feed(iterator._num_workers, batch_size, bool(iterator._pin_memory))
        return feed

    def forget(self, iterator: Any) -> None:
        self._by_iterator.pop(iterator, None)

    def note_order(self, iterator: Any, indices: Any) -> None:
        if type(indices) in (list, tuple, range):
            feed = self._by_iterator.get(iterator) or self._add(iterator)
            feed.ordered.append(len(indices))

    def end_fetch(self, iterator: Any, batch: Any) -> None:
        feed = self._by_iterator.get(iterator) or self._add(iterator)
        if feed.on_gpu is None:
            feed.on_gpu = torch.cuda.is_initialized() and _is_on_gpu(batch)
        size = feed.ordered.popleft() if feed.ordered else NAN
        if not iterator._auto_collation:
            size = NAN  # the dataset makes its own batches, in a layout of its own
        elif iterator._dataset_kind == dataloader._DatasetKind.Iterable and iterator._collate_fn is default_collate:
            # A stream can run dry within a batch. Only torch's own collate is known to stack along the first axis.
            shape = first_shape(batch)
            if shape:
                size = shape[0]
        self._tracker.end_fetch(feed, size)


def _is_on_gpu(batch: Any) -> bool:
    if type(batch) is dict:
        parts = list(batch.values())
    elif type(batch) in (list, tuple):
        parts = batch
    else:
        parts = [batch]
    with torch._C.DisableTorchFunction():
        return any(isinstance(part, torch.Tensor) and part.is_cuda for part in parts)


def _watch_epochs(tracker: Tracker) -> None:
    begin_epoch = tracker.error_guard(tracker.begin_epoch)
    end_fetch = tracker.error_guard(tracker.end_fetch)

    @hook_points.LOADER_ITER.around
    def _(original: Any) -> Any:
        def iterate(self: Any) -> Any:
            if not begin_epoch():
                return original(self)
            try:
                return original(self)
            finally:
                end_fetch()

        return iterate


def _watch_orders(tracker: Tracker, feeds: _Feeds) -> None:
    """Take each batch's size from the indices that are asked for, which holds for a batch of any structure."""
    note_order = tracker.error_guard(feeds.note_order)

    @wrap(dataloader._BaseDataLoaderIter, "_next_index")
    def _(original: Any) -> Any:
        def next_index(self: Any) -> Any:
            indices = original(self)
            note_order(self, indices)
            return indices

        return next_index

    @wrap(dataloader._BaseDataLoaderIter, "_reset")
    def _(original: Any) -> Any:
        def reset(self: Any, *args: Any, **kwargs: Any) -> None:
            feeds.forget(self)  # persistent workers drop what was ordered for an unfinished epoch
            original(self, *args, **kwargs)

        return reset


def _watch_batches(tracker: Tracker, feeds: _Feeds) -> None:
    begin_fetch = tracker.error_guard(tracker.begin_fetch)
    end_without_batch = tracker.error_guard(tracker.end_fetch)
    end_with_batch = tracker.error_guard(feeds.end_fetch)

    @wrap(dataloader._BaseDataLoaderIter, "__next__")
    def _(original: Any) -> Any:
        def next_batch(self: Any) -> Any:
            if not begin_fetch():
                return original(self)
            try:
                batch = original(self)
            except BaseException:
                end_without_batch()
                raise
            end_with_batch(self, batch)
            return batch

        return next_batch


def _watch_workers(on_worker_fetch: Callable[[bool], None]) -> None:
    def reporting(original: Any) -> Any:
        def fetch_batch(self: Any, index: Any) -> Any:
            if torch.utils.data.get_worker_info() is None:
                return original(self, index)
            on_worker_fetch(True)
            try:
                return original(self, index)
            finally:
                on_worker_fetch(False)

        return fetch_batch

    hook_points.MAP_FETCH.around(reporting)
    wrap(fetch._IterableDatasetFetcher, "fetch")(reporting)
