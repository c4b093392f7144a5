"""Read the script's tensors without its own observers seeing it: modes, subclasses, tracers, the profiler."""

from collections import UserDict
from typing import Any

import torch

_MOST_ITEMS = 10  # of one container; a batch has its tensors near the front
_Tensor = torch.Tensor
without_overrides = torch._C.DisableTorchFunction


def is_observed() -> bool:
    """Whether an operation run now would be traced, counted or profiled as one of the script's."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch.autograd.profiler._is_profiler_enabled
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
    )


def is_plain(tensor: Any) -> bool:
    """Whether it holds numbers of its own, which can be read without running the script's code."""
    ordinary = type(tensor) is _Tensor or not torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)
    return ordinary and not tensor.is_meta


def first_shape(value: Any, depth: int = 3) -> tuple[Any, ...] | None:
    """The shape of the first tensor that has a dimension, in a batch of any usual structure."""
    kind = type(value)
    if issubclass(kind, _Tensor):
        with without_overrides():
            if value.is_nested or torch._C._is_tracing():
                return None
            return value.shape or None
    if not depth:
        return None
    # By the base classes' own methods, so that no code of a subclass runs.
    items: Any = ()
    if issubclass(kind, tuple):
        items = tuple.__iter__(value)
    elif issubclass(kind, list):
        items = list.__iter__(value)
    elif issubclass(kind, (dict, UserDict)):
        items = dict.values(value if issubclass(kind, dict) else value.data)
    for count, item in enumerate(items, 1):
        shape = first_shape(item, depth - 1)
        if shape is not None or count == _MOST_ITEMS:
            return shape
    return None
