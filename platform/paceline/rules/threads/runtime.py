"""The size of torch's thread pool, and of every OpenMP and BLAS pool in the process."""

import contextlib
import math
import os
import sys
import traceback
from collections.abc import Mapping
from typing import Any

from paceline.core.cgroups import CpuGroup, usable_cpus
from paceline.core.change import Value
from paceline.core.patching import borrow
from paceline.probe import hook_points
from paceline.probe.spec import THREAD_VARIABLES
from paceline.rules.setting import Setting, TuningFacts, whole_number


def fewer(threads: int, cores: float) -> int:
    """Fewer threads to try: as many as there are cores; or half, if that many already have to wait."""
    return max(1, math.floor(cores) if cores < threads else threads // 2)


class ThreadsSetting(Setting):
    """Sets the pools' sizes, and overrides the script's own `torch.set_num_threads`."""

    name = "threads"
    code = "torch.set_num_threads({0})  # before any work; and OMP_NUM_THREADS={0}"
    aliases = ("num_threads",)

    @classmethod
    def parse(cls, text: str) -> int:
        return whole_number(text, 1, 4096)

    @classmethod
    def environment(cls, value: Value, given: Mapping[str, str]) -> Mapping[str, str]:
        return dict.fromkeys(THREAD_VARIABLES, str(value))

    @classmethod
    def choices(cls, facts: TuningFacts) -> list[int]:
        return sorted({facts.cpus, *(2**power for power in range(facts.cpus.bit_length()))})

    def apply(self, value: int) -> None:
        self.toggle(value)
        self.probe.on_first_step(lambda: self.toggle(value))  # libraries loaded since have pools of their own

    def apply_under_hooks(self, value: int) -> None:
        pid = os.getpid()
        worker_globals = vars(self.torch.utils.data._utils.worker)

        def allowed(count: int) -> int:
            # Helpers ask for one thread with reason: OpenMP deadlocks in a fork of a process that has used it.
            # A loader worker is known by its stack, since it asks before `get_worker_info` knows of it.
            in_worker = any(frame.f_globals is worker_globals for frame, _ in traceback.walk_stack(sys._getframe()))
            return min(count, value) if os.getpid() != pid or in_worker else value

        hook_points.SET_NUM_THREADS.around(lambda original: lambda count: original(allowed(count)))

    def toggle(self, value: Any) -> None:
        if value:
            self._undo = contextlib.ExitStack()
            self._undo.callback(self.torch._C.set_num_threads, self.in_effect())
            with contextlib.suppress(ImportError):  # the thread variables still hold for those pools
                self._undo.enter_context(borrow("threadpoolctl", self.probe.spec.libraries).threadpool_limits(value))
            self.torch._C.set_num_threads(value)
        else:
            self._undo.close()

    def worth_toggling(self) -> int | None:
        cores = min(usable_cpus(), CpuGroup(os.getpid()).read()[0] or math.inf)
        return fewer(self.in_effect(), cores) if self.in_effect() > 1 else None

    def in_effect(self) -> int:
        return int(self.torch.get_num_threads())
