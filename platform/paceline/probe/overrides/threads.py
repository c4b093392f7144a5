"""The `threads` setting: torch's pool, and every OpenMP and BLAS pool in the process."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from paceline.probe.imports import borrow
from paceline.probe.patching import wrap
from paceline.probe.spec import Spec

set_torch_threads = torch.set_num_threads


def resize_pools(spec: Spec, count: int) -> Callable[[], None]:
    """Returns what undoes it."""
    before = torch.get_num_threads()
    try:
        limits = borrow("threadpoolctl", spec.libraries).threadpool_limits(count)
    except ImportError:  # the thread variables still hold for those pools
        limits = None
    set_torch_threads(count)

    def undo() -> None:
        if limits is not None:
            limits.restore_original_limits()
        set_torch_threads(before)

    return undo


def limit_pools(spec: Spec) -> None:
    resize_pools(spec, spec.settings["threads"])


def install(spec: Spec) -> None:
    limit_pools(spec)

    @wrap(torch, "set_num_threads")
    def _(original: Any) -> Any:
        def set_num_threads(count: int) -> None:
            # Torch gives each loader worker one thread; that is not the script's choice.
            by_torch = torch.utils.data._utils.worker.__dict__ is sys._getframe(1).f_globals
            original(count if by_torch else spec.settings["threads"])

        return set_num_threads
