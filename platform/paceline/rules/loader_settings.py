"""Change the training's DataLoader, and no other.

A shuffled loader is changed when it is made, so that schedules built on its length come out right.
Any other is changed when it is the first to be measured or iterated with gradients on. One that is
first used with gradients off is for evaluation, and gets its own values back.
"""

import weakref
from collections.abc import Callable
from typing import Any

from paceline.core.patching import before, wrap
from paceline.rules.setting import Setting

DATA_IS_ON_GPU = "the loader's data is on the GPU already"


def on_training_loader(setting: Setting, alter: Callable[[Any], Callable[[], None]]) -> None:
    """`alter(loader)` returns what undoes it."""
    torch, sites = setting.torch, setting.probe.loader_sites
    undo: weakref.WeakKeyDictionary[Any, Callable[[], None]] = weakref.WeakKeyDictionary()
    training_sites: set[Any] = set()
    iterated: weakref.WeakSet[Any] = weakref.WeakSet()  # with gradients on

    def override(loader: Any) -> None:
        if loader not in undo:
            training_sites.add(sites.get(loader))
            undo[loader] = alter(weakref.proxy(loader))  # or the undoing would keep it, and its workers, alive

    @wrap(torch.utils.data.DataLoader, "__init__")
    def _(original: Any) -> Any:
        def init(self: Any, *args: Any, **kwargs: Any) -> None:
            original(self, *args, **kwargs)
            sampler = getattr(self.batch_sampler, "sampler", self.sampler)
            if hasattr(sampler, "__len__") and not isinstance(sampler, torch.utils.data.SequentialSampler):
                override(self)

        return init

    def on_use(loader: Any, iterates: bool = False) -> None:
        if not torch.is_grad_enabled():
            if loader in undo and loader not in iterated:
                undo.pop(loader)()
        elif not undo or sites.get(loader) in training_sites:
            override(loader)
            iterated.update([loader] * iterates)

    before(torch.utils.data.DataLoader, "__iter__", lambda loader: on_use(loader, True))
    before(torch.utils.data.DataLoader, "__len__", on_use)
