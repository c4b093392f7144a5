"""Read the CPU time of another thread of this process."""

import sys
import threading
import time

_THREAD_CPU_CLOCK = 6  # the kernel's CPUCLOCK_SCHED | CPUCLOCK_PERTHREAD_MASK


def thread_seconds(thread: threading.Thread) -> float | None:
    """The CPU time that a thread has used; None where the system does not tell."""
    if sys.platform != "linux" or thread.native_id is None:
        return None
    try:
        # The kernel's clock id for a thread; pthread_getcpuclockid can crash on one that ended.
        return time.clock_gettime((~thread.native_id << 3) | _THREAD_CPU_CLOCK)
    except OSError:
        return None
