"""Connect torch to the tracker. Nothing here may change a result or stop a training."""

from __future__ import annotations

import functools
import sys
import types
from typing import TYPE_CHECKING, Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils.data import DataLoader, dataloader
from torch.utils.data._utils import fetch

from paceline.probe import frames
from paceline.probe.patching import uncompiled, wrap
from paceline.probe.tracker import NAN, Feed, Tracker, first_batch

if TYPE_CHECKING:
    from paceline.probe.session import Probe

_compiling = torch.compiler.is_dynamo_compiling


def install(probe: Probe) -> None:
    for method in (Tracker.begin_call, Tracker.begin_backward, Tracker.end_backward):
        uncompiled(method)
    _watch_modules(probe)
    _watch_backward(probe)
    _watch_optimizers(probe)
    _watch_scaler(probe)
    _watch_loaders(probe)


def _watch_modules(probe: Probe) -> None:
    tracker = probe.tracker
    begin = probe.shielded(tracker.begin_call)
    end = probe.shielded(tracker.end_evaluation)

    # Global module hooks would take every module off torch's fast path, and a wrapper would add a
    # frame to each call. This stands in for torch's own three-line dispatcher instead.
    @wrap(torch.nn.Module, "__call__")
    def _(original: Any) -> Any:
        def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            run = self._compiled_call_impl or self._call_impl
            if _compiling() or not tracker.waiting:
                return run(*args, **kwargs)
            evaluates = False
            try:
                evaluates = tracker.begin_call(self, args, kwargs)
            except Exception as error:
                probe.absorb(error)
            try:
                return run(*args, **kwargs)
            finally:
                if evaluates:
                    end()

        return call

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
                takes_batch = not _compiling() and tracker.waiting and first_batch(args) is not None
                if takes_batch and begin(stand_in, args, kwargs):
                    try:
                        return compiled(*args, **kwargs)
                    finally:
                        end()
                return compiled(*args, **kwargs)

            return functools.wraps(compiled)(uncompiled(call, callees=False))

        return compile


def _watch_backward(probe: Probe) -> None:
    tracker = probe.tracker

    def timed(original: Any, loss: Any, args: Any, kwargs: Any) -> Any:
        outermost = False
        try:
            outermost = tracker.begin_backward()
        except Exception as error:
            probe.absorb(error)
        if not outermost:
            return original(*args, **kwargs)
        try:
            result = original(*args, **kwargs)
        except BaseException:
            tracker.abandon()
            raise
        try:
            tracker.end_backward(loss)
        except Exception as error:
            probe.absorb(error)
        return result

    uncompiled(timed, callees=False)

    @wrap(torch.autograd, "backward")
    def _(original: Any) -> Any:
        def backward(*args: Any, **kwargs: Any) -> Any:
            if _compiling():
                return original(*args, **kwargs)
            return timed(original, args[0] if args else kwargs.get("tensors"), args, kwargs)

        return backward

    @wrap(torch.autograd, "grad")
    def _(original: Any) -> Any:
        def grad(*args: Any, **kwargs: Any) -> Any:
            if _compiling():
                return original(*args, **kwargs)
            if torch._C._are_functorch_transforms_active():
                return timed(original, None, args, kwargs)
            if kwargs.get("create_graph"):  # a gradient penalty or a derivative: part of the forward
                return original(*args, **kwargs)
            return timed(original, args[0] if args else kwargs.get("outputs"), args, kwargs)

        return grad


def _watch_optimizers(probe: Probe) -> None:
    tracker = probe.tracker

    # Dynamo cannot trace sys._getframe, so it runs torch's hook loop eagerly and compiles the rest.
    @uncompiled
    def before(optimizer: Any, args: Any, kwargs: Any) -> None:
        try:
            tracker.begin_update(sys._getframe(1))
        except Exception as error:
            probe.absorb(error)

    @uncompiled
    def after(optimizer: Any, args: Any, kwargs: Any) -> None:
        try:
            tracker.end_update(optimizer, sys._getframe(1))
        except Exception as error:
            probe.absorb(error)

    register_optimizer_step_pre_hook(before)
    register_optimizer_step_post_hook(after)

    @probe.shielded
    def note(optimizer: Any) -> None:
        tracker.note_optimizer(optimizer)
        probe.optimizer_sites[optimizer] = frames.caller()

    @wrap(torch.optim.Optimizer, "__init__")
    def _(original: Any) -> Any:
        def init(self: Any, *args: Any, **kwargs: Any) -> None:
            original(self, *args, **kwargs)
            note(self)

        return init


def _watch_scaler(probe: Probe) -> None:
    tracker = probe.tracker
    end = probe.shielded(tracker.end_update)

    @wrap(torch.amp.GradScaler, "scale")
    def _(original: Any) -> Any:
        def scale(self: Any, outputs: Any) -> Any:
            if not _compiling() and self.is_enabled():
                tracker.unscaled = outputs
            return original(self, outputs)

        return scale

    @wrap(torch.amp.GradScaler, "step")
    def _(original: Any) -> Any:
        def step(self: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            result = original(self, optimizer, *args, **kwargs)
            if not _compiling() and tracker.passes:  # an overflow made the scaler skip the update
                end(optimizer, None)
            return result

        return step


def _watch_loaders(probe: Probe) -> None:
    tracker = probe.tracker
    begin, end = probe.shielded(tracker.begin_fetch), probe.shielded(tracker.end_fetch)

    @probe.shielded
    def end_with(iterator: Any, batch: Any) -> None:
        feed = getattr(iterator, "_paceline_feed", None)
        if feed is None:
            feed = Feed(iterator._num_workers, getattr(iterator._index_sampler, "batch_size", None))
            iterator._paceline_feed = feed
        if not iterator._auto_collation:
            size = NAN  # the dataset makes its own batches: the model's input tells
        elif (tensor := first_batch(batch)) is None:
            size = feed.batch_size or NAN
        elif iterator._collate_fn is torch.utils.data.default_collate:
            size = tensor.shape[0]
        else:
            # A custom collate may put time or graph nodes first.
            size = min(tensor.shape[0], feed.batch_size or tensor.shape[0])
        tracker.end_fetch(feed, size)

    @probe.shielded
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
            if not begin():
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

    serve = probe.shielded(probe.serve_batch)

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
