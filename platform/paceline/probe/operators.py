"""How a setting patches torch's operators, top-level module calls, and requests for a type or a device.

The driver loads this file with the settings, and is spared torch: it is imported where it is used.
"""

import threading
from collections.abc import Callable
from typing import Any

from paceline.core.patching import uncompiled, wrap
from paceline.probe import hook_points

_FACTORIES = (
    *("tensor", "as_tensor", "empty", "zeros", "ones", "full", "eye", "arange", "linspace", "rand"),
    *("randn", "randint", "randperm", "empty_like", "zeros_like", "ones_like", "rand_like", "randn_like"),
)


def wrap_operator(name: str, factory: Callable[[Any], Any]) -> None:
    """Wrap `torch.name`, and tell the parts of torch that know their operators by identity."""
    import torch.utils._device

    torch.utils._device._device_constructors()  # cached from here on: a default device is applied to the originals
    operator = torch.jit._builtins._find_builtin(getattr(torch, name))
    wrap(torch, name)(factory)
    if operator is not None:
        torch.jit._builtins._register_builtin(getattr(torch, name), operator)


def wrap_method(name: str, factory: Callable[[Any], Any]) -> None:
    """Wrap `Tensor.name`. The weights of a lazy module allow only a list of methods."""
    import torch

    allowed: list[Any] = torch.nn.parameter.UninitializedTensorMixin._allowed_methods  # type: ignore[attr-defined]
    was_allowed = getattr(torch.Tensor, name) in allowed
    wrap(torch.Tensor, name)(factory)
    if was_allowed:
        allowed.append(getattr(torch.Tensor, name))


def map_tensors(change: Callable[[Any], Any], value: Any) -> Any:
    """Apply `change` to each tensor in nested lists, tuples and dictionaries."""
    import torch.utils._pytree

    return torch.utils._pytree.tree_map_only(torch.Tensor, change, value)


def around_models(handler: Callable[[Any, Any, Any, Any], Any]) -> None:
    """Pass each top-level module call through `handler(call, module, args, kwargs)`."""
    import torch

    state = threading.local()
    uncompiled(handler, callees=False)

    @hook_points.MODULE_CALL.around
    def _(original: Any) -> Any:
        def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or getattr(state, "inside", False):
                return original(self, *args, **kwargs)
            state.inside = True
            try:
                return handler(original, self, args, kwargs)
            finally:
                state.inside = False

        return call


def rewrite_requests(keyword: str, change: Callable[[Any], Any]) -> None:
    """Pass the `dtype` or `device` given to `.to()` and to tensor factories through `change`."""

    def by_keyword(original: Any) -> Any:
        def make(*args: Any, **kwargs: Any) -> Any:
            if kwargs.get(keyword) is not None:
                kwargs[keyword] = change(kwargs[keyword])
            return original(*args, **kwargs)

        return make

    def by_position_too(original: Any) -> Any:
        def to(self: Any, *args: Any, **kwargs: Any) -> Any:
            return by_keyword(original)(self, *map(change, args), **kwargs)

        return to

    for name in _FACTORIES:
        wrap_operator(name, by_keyword)
    wrap_method("to", by_position_too)
    hook_points.MODULE_TO.around(by_position_too)
