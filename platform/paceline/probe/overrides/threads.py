"""The `threads` setting: torch's pool, and every OpenMP and BLAS pool in the process."""

from __future__ import annotations

import os
import sys
import traceback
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
    threads, pid = spec.settings["threads"], os.getpid()

    @wrap(torch, "set_num_threads")
    def _(original: Any) -> Any:
        def set_num_threads(count: int) -> None:
            # Helpers ask for one thread with reason: OpenMP deadlocks in a fork of a process that has used it.
            helper = os.getpid() != pid or _in_loader_worker()
            original(min(count, threads) if helper else threads)

        return set_num_threads


def _in_loader_worker() -> bool:
    """By the stack, since torch sets a worker's threads before `get_worker_info` knows of it."""
    module = vars(torch.utils.data._utils.worker)
    return any(frame.f_globals is module for frame, _ in traceback.walk_stack(sys._getframe()))
