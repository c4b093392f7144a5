"""The one owner of each function in torch that several parts of Paceline hook into.

Subscribe here, and do not wrap these functions yourself. A later subscriber acts around the earlier ones, and the probe
installs its parts in this order, from the innermost:

    1. each setting's `apply_under_hooks`   so the probe times its effect as the script's own
    2. the timing hooks
    3. the instruments, by name
    4. each setting's `apply`, by name      so the others see the script as the setting has changed it

torch's operators and `Tensor`'s methods belong to `operators.py`. A function that only one rule or instrument needs is
wrapped there. The driver loads this file with the settings, so torch is looked up only when somebody subscribes.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from paceline.core import patching


class HookPoint(NamedTuple):
    """A function of torch's to which the probe, instruments and settings can subscribe.

    Each subscription is one closure around the function. A list of subscribers would cost every step a loop and a
    further call, and torch.compile would have to trace that.
    """

    owner_path: str  # of the module or class that has it, below `torch`
    name: str
    mirror_path: str | None = None  # of a second module, which must hold the same function

    def holders(self) -> list[Any]:
        """The modules or classes that have the function, its owner first."""
        if self.mirror_path is None:
            return [_in_torch(self.owner_path)]
        return [_in_torch(self.owner_path), _in_torch(self.mirror_path)]

    def around(self, factory: Callable[[Any], Any]) -> None:
        """Replace the function by `factory(function)`. Can be used as a decorator."""
        owner, *mirrors = self.holders()
        patching.wrap(owner, self.name)(factory)
        for mirror in mirrors:
            setattr(mirror, self.name, vars(owner)[self.name])

    def before(self, action: Callable[..., None]) -> None:
        """Call `action` with the positional arguments before each call."""
        self.around(patching.preceded_by(action))

    def after_init(self, action: Callable[[Any], None]) -> None:
        """For a constructor: call `action` with each new object."""
        self.around(patching.followed_by(action))


def _in_torch(path: str) -> Any:
    found: Any = sys.modules["torch"]
    for name in filter(None, path.split(".")):
        found = getattr(found, name)
    return found


LOADER_INIT = HookPoint("utils.data.DataLoader", "__init__")
LOADER_ITER = HookPoint("utils.data.DataLoader", "__iter__")
MAP_FETCH = HookPoint("utils.data._utils.fetch._MapDatasetFetcher", "fetch")

MODULE_CALL = HookPoint("nn.Module", "__call__")
MODULE_TO = HookPoint("nn.Module", "to")
COMPILE = HookPoint("", "compile")
AUTOCAST_INIT = HookPoint("autocast", "__init__")
DDP_INIT = HookPoint("nn.parallel.DistributedDataParallel", "__init__")

# Both backward() and grad() end here. They stay themselves, as TorchScript and dynamo know them by identity.
# A patch of torch's own restores the function from the mirror.
BACKWARD = HookPoint("autograd", "_engine_run_backward", mirror_path="autograd.graph")
SCALER_SCALE = HookPoint("amp.GradScaler", "scale")

SET_NUM_THREADS = HookPoint("", "set_num_threads")
SET_DEFAULT_DTYPE = HookPoint("", "set_default_dtype")
CUDA_SYNCHRONIZE = HookPoint("cuda", "synchronize")


def before_update(hook: Callable[..., Any]) -> Any:
    """Call `hook(optimizer, args, kwargs)` before each update, after the earlier subscribers. Return torch's handle."""
    return sys.modules["torch.optim.optimizer"].register_optimizer_step_pre_hook(hook)


def after_update(hook: Callable[..., Any]) -> Any:
    """Like `before_update`, for the end of each update."""
    return sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(hook)
