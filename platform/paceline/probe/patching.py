"""Wrap torch's functions so that torch.compile sees the same program as without the probe."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from paceline.probe.imports import after_import

F = TypeVar("F", bound=Callable[..., Any])


def uncompiled(function: F, *, callees: bool = True) -> F:
    """Keep dynamo from compiling this function's frame and, by default, the frames it calls."""

    def skip(dynamo: Any) -> None:
        frames = dynamo.eval_frame
        if callees and hasattr(frames, "FrameExecStrategy"):
            never = frames.FrameAction.SKIP
            frames.set_code_exec_strategy(function.__code__, frames.FrameExecStrategy(never, never))
        else:
            frames.skip_code(function.__code__)

    after_import("torch._dynamo", skip)
    return function


def wrap(owner: Any, name: str) -> Callable[[Callable[[Any], Any]], None]:
    """Replace `owner.name` by what the decorated factory makes of the original."""

    def install(factory: Callable[[Any], Any]) -> None:
        original = getattr(owner, name)
        wrapper = uncompiled(factory(original), callees=False)
        setattr(owner, name, functools.wraps(original)(wrapper))

    return install


def wrap_operator(name: str, factory: Callable[[Any], Any]) -> None:
    """Wrap `torch.name`, and tell TorchScript, which knows its operators by identity."""
    import torch

    operator = torch.jit._builtins._find_builtin(getattr(torch, name))
    wrap(torch, name)(factory)
    if operator is not None:
        torch.jit._builtins._register_builtin(getattr(torch, name), operator)
