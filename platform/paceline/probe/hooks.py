"""Connect torch to the tracker. Nothing here may change a result or stop a training."""

import functools
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch.optim import optimizer as optimizers
from torch.utils.data import DataLoader, dataloader, default_collate
from torch.utils.data._utils import fetch

from paceline.core.patching import uncompiled, wrap
from paceline.probe import frames
from paceline.probe.error_guard import ErrorGuard
from paceline.probe.sampling_mode import Switch
from paceline.probe.stream import FORWARD, OTHER
from paceline.probe.tracker import NAN, Feed, Tracker
from paceline.probe.unseen import first_shape

_compiling, _grad_enabled = torch.compiler.is_dynamo_compiling, torch.is_grad_enabled
_NOTHING = None.__init__  # type: ignore[misc]  # takes any arguments, and runs no Python


class Hooked(Protocol):
    """What the hooks tell."""

    tracker: Tracker
    error_guard: ErrorGuard
    autocast: Any
    autocast_site: frames.Place | None
    optimizer_sites: weakref.WeakKeyDictionary[Any, frames.Place | None]
    loader_sites: weakref.WeakKeyDictionary[Any, frames.Place | None]

    def serve_batch(self, fetching: bool) -> None: ...


def install(probe: Hooked, *, bare: bool = False) -> Callable[[Any], list[Switch]]:
    """Returns what a rest takes off, given the hook that stamps its steps."""
    for method in (Tracker.begin_call, Tracker.add_input, Tracker.begin_backward, Tracker.end_backward):
        uncompiled(method)
    in_every_step = [
        *((module, "_engine_run_backward") for module in (torch.autograd, torch.autograd.graph)),
        *((dataloader._BaseDataLoaderIter, name) for name in ("__next__", "_next_index")),
        (torch.autocast, "__init__"),
    ]
    plain = [vars(owner)[name] for owner, name in in_every_step]
    _watch_backward(probe)
    before, after = _watch_optimizers(probe)
    _watch_scaler(probe)
    probe.tracker.sees_calls = not bare
    if not bare:
        _watch_modules(probe)
        _watch_loaders(probe)
        _watch_autocast(probe)
    wrapped = [(owner, name, vars(owner)[name], one) for (owner, name), one in zip(in_every_step, plain, strict=True)]
    return lambda stamp: [*wrapped, (*before, _NOTHING), (*after, stamp)]


def _watch_modules(probe: Hooked) -> None:
    tracker = probe.tracker
    begin = probe.error_guard(tracker.begin_call)
    end, again = probe.error_guard(tracker.end_evaluation), probe.error_guard(tracker.add_input)
    begin_later_call, end_call = probe.error_guard(tracker.begin_later_call), probe.error_guard(tracker.end_call)

    # Global module hooks would take every module off torch's fast path, and a wrapper would add a
    # frame to each call. This stands in for torch's own three-line dispatcher instead. It stays during a rest, as
    # cheap as that: each change to the class would make Python forget what it has cached on every kind of module.
    @wrap(torch.nn.Module, "__call__")
    def _(original: Any) -> Any:
        def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            run = self._compiled_call_impl or self._call_impl
            if tracker.passing:
                return run(*args, **kwargs)
            if tracker.resting and (_grad_enabled(), self.training) == tracker.opening:
                tracker.passing = True
                return run(*args, **kwargs)
            if _compiling():
                return run(*args, **kwargs)
            if not tracker.waiting:
                if id(self) == tracker.model_id and tracker.phase == FORWARD:
                    again(args, kwargs)
                if not tracker.between_calls:
                    return run(*args, **kwargs)
                begin_later_call()
                try:
                    return run(*args, **kwargs)
                finally:
                    end_call()
            evaluates = False
            try:
                evaluates = tracker.begin_call(self, args, kwargs)
            except Exception as error:
                probe.error_guard.absorb(error)
            try:
                return run(*args, **kwargs)
            finally:
                if evaluates:
                    end()
                elif tracker.device_clock is not None:
                    end_call()

        return call

    torch.nn.Module._wrapped_call_impl = torch.nn.Module.__call__  # type: ignore[method-assign]  # one function, in torch

    # Modules inside a compiled function are never called, so the function stands for the model.
    @wrap(torch, "compile")
    def _(original: Any) -> Any:
        def compile(model: Any = None, *args: Any, **kwargs: Any) -> Any:
            if model is None:
                return functools.partial(torch.compile, *args, **kwargs)
            compiled = original(model, *args, **kwargs)
            if not isinstance(compiled, types.FunctionType):
                return compiled
            stand_in = torch.nn.Module()

            def call(*args: Any, **kwargs: Any) -> Any:
                takes_batch = not _compiling() and tracker.waiting and first_shape(args) is not None
                if takes_batch and begin(stand_in, args, kwargs):
                    try:
                        return compiled(*args, **kwargs)
                    finally:
                        end()
                if not takes_batch or tracker.device_clock is None:
                    return compiled(*args, **kwargs)
                try:
                    return compiled(*args, **kwargs)
                finally:
                    end_call()

            return functools.wraps(compiled)(uncompiled(call, callees=False))

        return compile


def _watch_backward(probe: Hooked) -> None:
    tracker = probe.tracker

    # Both backward() and grad() end here. They stay themselves, as TorchScript and dynamo know them by identity.
    @wrap(torch.autograd, "_engine_run_backward")
    def _(original: Any) -> Any:
        def run_backward(*args: Any, **kwargs: Any) -> Any:
            outermost = False
            try:
                outermost = not _compiling() and _is_a_pass(args, kwargs) and tracker.begin_backward()
            except Exception as error:
                probe.error_guard.absorb(error)
            if not outermost:
                return original(*args, **kwargs)
            try:
                result = original(*args, **kwargs)
            except BaseException:
                tracker.abandon()
                raise
            try:
                tracker.end_backward(args[0][0] if len(args[0]) == 1 else None)
            except Exception as error:
                probe.error_guard.absorb(error)
            return result

        return run_backward

    # A patch of torch's own restores the first of these names from the second.
    torch.autograd.graph._engine_run_backward = vars(torch.autograd)["_engine_run_backward"]


@uncompiled
def _is_a_pass(args: Any, kwargs: Any) -> bool:
    """A derivative with a graph of its own, such as a gradient penalty, is a part of the forward pass."""
    if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None:
        return False  # it is being traced, to be compiled or exported
    creates_graph = args[3]
    return bool(kwargs.get("accumulate_grad") or not creates_graph or torch._C._are_functorch_transforms_active())


def _watch_optimizers(probe: Hooked) -> list[tuple[Any, int, Any]]:
    """Returns the table, the key and the function of both hooks."""
    tracker = probe.tracker

    # Dynamo cannot trace sys._getframe, so it runs torch's hook loop eagerly and compiles the rest.
    @uncompiled
    def before(optimizer: Any, args: Any, kwargs: Any) -> None:
        try:
            tracker.begin_update(sys._getframe(1))
        except Exception as error:
            probe.error_guard.absorb(error)

    @uncompiled
    def after(optimizer: Any, args: Any, kwargs: Any) -> None:
        try:
            tracker.end_update(optimizer, sys._getframe(1))
        except Exception as error:
            probe.error_guard.absorb(error)

    first = optimizers.register_optimizer_step_pre_hook(before)
    last = optimizers.register_optimizer_step_post_hook(after)

    @probe.error_guard
    def note(optimizer: Any) -> None:
        tracker.note_optimizer(optimizer)
        probe.optimizer_sites[optimizer] = frames.caller()

    @wrap(torch.optim.Optimizer, "__init__")
    def _(original: Any) -> Any:
        def init(self: Any, *args: Any, **kwargs: Any) -> None:
            original(self, *args, **kwargs)
            note(self)

        return init

    return [(first.hooks_dict_ref(), first.id, before), (last.hooks_dict_ref(), last.id, after)]


def _watch_scaler(probe: Hooked) -> None:
    tracker = probe.tracker

    def seen() -> tuple[bool, int, int]:
        return tracker.resting, len(tracker.stamps), tracker.other_updates

    @probe.error_guard
    def skip(optimizer: Any) -> None:
        tracker.wake(OTHER)
        tracker.end_update(optimizer, None)

    @wrap(torch.amp.GradScaler, "scale")
    def _(original: Any) -> Any:
        def scale(self: Any, outputs: Any) -> Any:
            if not (_compiling() or tracker.resting) and self.is_enabled():
                tracker.unscaled = outputs
            return original(self, outputs)

        return scale

    @wrap(torch.amp.GradScaler, "step")
    def _(original: Any) -> Any:
        def step(self: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            updates = None if _compiling() else seen()
            result = original(self, optimizer, *args, **kwargs)
            if updates is not None and (updates == seen() if tracker.resting else tracker.passes):
                skip(optimizer)  # as the scaler did, after an overflow
            return result

        return step


def _watch_autocast(probe: Hooked) -> None:
    def notice(region: Any) -> None:
        if region.fast_dtype in (torch.float16, torch.bfloat16):
            probe.autocast, probe.autocast_site = region.fast_dtype, probe.autocast_site or frames.caller()

    note = probe.error_guard(notice, "dtype")

    @wrap(torch.autocast, "__init__")
    def _(original: Any) -> Any:
        def init(self: Any, *args: Any, **kwargs: Any) -> None:
            original(self, *args, **kwargs)
            if getattr(self, "_enabled", False) and torch.is_grad_enabled():
                if torch.compiler.is_compiling():
                    probe.autocast = self.fast_dtype
                else:
                    note(self)

        return init


def _is_on_gpu(batch: Any) -> bool:
    parts = batch.values() if type(batch) is dict else batch if type(batch) in (list, tuple) else [batch]
    with torch._C.DisableTorchFunction():
        return any(isinstance(part, torch.Tensor) and part.is_cuda for part in parts)


def _watch_loaders(probe: Hooked) -> None:
    tracker = probe.tracker
    begin, end = probe.error_guard(tracker.begin_fetch), probe.error_guard(tracker.end_fetch)
    begin_epoch = probe.error_guard(tracker.begin_epoch)

    feeds: weakref.WeakKeyDictionary[Any, Feed] = weakref.WeakKeyDictionary()

    def feed_of(iterator: Any) -> Feed:
        if (feed := feeds.get(iterator)) is None:
            size = getattr(iterator._index_sampler, "batch_size", None)
            feed = feeds[iterator] = Feed(iterator._num_workers, size, bool(iterator._pin_memory))
        return feed

    @probe.error_guard
    def note_order(iterator: Any, rows: Any) -> None:
        if type(rows) in (list, tuple, range):
            feed_of(iterator).ordered.append(len(rows))

    @probe.error_guard
    def end_with(iterator: Any, batch: Any) -> None:
        feed = feed_of(iterator)
        if feed.on_gpu is None:
            feed.on_gpu = torch.cuda.is_initialized() and _is_on_gpu(batch)
        size = feed.ordered.popleft() if feed.ordered else NAN
        if not iterator._auto_collation:
            size = NAN  # the dataset makes its own batches, in a layout of its own
        elif iterator._dataset_kind == dataloader._DatasetKind.Iterable:
            # A stream can run dry within a batch. Only torch's own collate is known to stack along the first axis.
            stacked = first_shape(batch) if iterator._collate_fn is default_collate else None
            size = stacked[0] if stacked else size
        tracker.end_fetch(feed, size)

    @wrap(dataloader._BaseDataLoaderIter, "_next_index")
    def _(original: Any) -> Any:
        def next_index(self: Any) -> Any:
            rows = original(self)
            note_order(self, rows)
            return rows

        return next_index

    @wrap(dataloader._BaseDataLoaderIter, "_reset")
    def _(original: Any) -> Any:
        def reset(self: Any, *args: Any, **kwargs: Any) -> None:
            feeds.pop(self, None)  # persistent workers drop what was ordered for an unfinished epoch
            original(self, *args, **kwargs)

        return reset

    @probe.error_guard
    def note(loader: Any) -> None:
        probe.loader_sites[loader] = frames.caller()

    @wrap(DataLoader, "__init__")
    def _(original: Any) -> Any:
        def init(self: Any, *args: Any, **kwargs: Any) -> None:
            original(self, *args, **kwargs)
            note(self)

        return init

    @wrap(DataLoader, "__iter__")
    def _(original: Any) -> Any:
        def iterate(self: Any) -> Any:
            if not begin_epoch():
                return original(self)
            try:
                return original(self)
            finally:
                end()

        return iterate

    @wrap(dataloader._BaseDataLoaderIter, "__next__")
    def _(original: Any) -> Any:
        def next_batch(self: Any) -> Any:
            if not begin():
                return original(self)
            try:
                batch = original(self)
            except BaseException:
                end()
                raise
            end_with(self, batch)
            return batch

        return next_batch

    serve = probe.error_guard(probe.serve_batch)

    def in_worker(original: Any) -> Any:
        def fetch_batch(self: Any, index: Any) -> Any:
            if torch.utils.data.get_worker_info() is None:
                return original(self, index)
            serve(True)
            try:
                return original(self, index)
            finally:
                serve(False)

        return fetch_batch

    wrap(fetch._MapDatasetFetcher, "fetch")(in_worker)
    wrap(fetch._IterableDatasetFetcher, "fetch")(in_worker)
