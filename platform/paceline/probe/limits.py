"""Stop a run when it has made its steps or used its time."""

import contextlib
import math
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable

from paceline.probe.events import Limit, Stopped, clock
from paceline.probe.start import STOPPED_FILE, Enough
from paceline.probe.state import ProbeState

_MOST_REQUESTS = 3  # a script that has caught so many will catch them all


class RunLimits:
    """The last step and the deadline of a run, and the way out of the script when one is reached."""

    def __init__(self, state: ProbeState) -> None:
        self._state = state
        self.last_step = state.spec.steps or math.inf
        self.deadline = math.inf
        self.before_exit: Callable[[], None] = lambda: None  # for where no exit handler will run
        self._requests = 0

    def start_clock(self) -> None:
        if self._state.spec.seconds is not None:
            self.deadline = clock() + self._state.spec.seconds

    def begin_round(self) -> None:
        self.last_step = self._state.steps + (self._state.spec.steps or math.inf)
        self._requests = 0

    def stop(self, reason: Limit) -> None:
        """Raise `Enough` in the script, or else end the process."""
        self._requests += 1
        self._state.emit(Stopped(reason=reason))
        if self._state.in_job and multiprocessing.parent_process() is not None:
            with contextlib.suppress(OSError):
                open(os.path.join(self._state.spec.folder, STOPPED_FILE), "w").close()
        if self._requests > _MOST_REQUESTS or threading.get_ident() != threading.main_thread().ident:
            # The script swallows the request, or trains where SystemExit would end just one thread.
            self.before_exit()
            sys.stdout.flush()
            os._exit(0)
        raise Enough(reason)
