"""Change the training's DataLoader, and no other.

A shuffled loader is changed when it is made, so that schedules built on its length come out right.
Any other is changed when it is the first to be measured or iterated with gradients on. One that is
first used with gradients off is for evaluation, and gets its own values back.
"""

import weakref
from collections.abc import Callable
from typing import Any

from paceline.core.patching import before
from paceline.probe import hook_points
from paceline.probe.frames import Place
from paceline.rules.setting import Setting

DATA_IS_ON_GPU = "the loader's data is on the GPU already"
Alteration = Callable[[Any], Callable[[], None]]  # changes a loader, and returns a function that undoes that


def on_training_loader(setting: Setting, alter: Alteration) -> None:
    """Apply `alter` to each DataLoader that serves the training."""
    loaders = _TrainingLoaders(setting, alter)
    hook_points.LOADER_INIT.after_init(loaders.on_made)
    hook_points.LOADER_ITER.before(loaders.on_iterated)
    before(setting.torch.utils.data.DataLoader, "__len__", loaders.on_used)


class _TrainingLoaders:
    def __init__(self, setting: Setting, alter: Alteration) -> None:
        self._torch = setting.torch
        self._site_of = setting.probe.loader_site
        self._alter = alter
        self._undo: weakref.WeakKeyDictionary[Any, Callable[[], None]] = weakref.WeakKeyDictionary()
        self._training_sites: set[Place | None] = set()
        self._trained_on: weakref.WeakSet[Any] = weakref.WeakSet()

    def _change(self, loader: Any) -> None:
        if loader not in self._undo:
            self._training_sites.add(self._site_of(loader))
            # A proxy, or the undoing would keep it, and its workers, alive.
            self._undo[loader] = self._alter(weakref.proxy(loader))

    def on_made(self, loader: Any) -> None:
        sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
        if hasattr(sampler, "__len__") and not isinstance(sampler, self._torch.utils.data.SequentialSampler):
            self._change(loader)

    def on_used(self, loader: Any) -> None:
        if not self._torch.is_grad_enabled():
            if loader in self._undo and loader not in self._trained_on:
                self._undo.pop(loader)()
        elif not self._undo or self._site_of(loader) in self._training_sites:
            self._change(loader)

    def on_iterated(self, loader: Any) -> None:
        self.on_used(loader)
        if self._torch.is_grad_enabled() and loader in self._undo:
            self._trained_on.add(loader)
