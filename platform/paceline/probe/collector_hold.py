"""Hold the cycle collector off while stacks are read, where the script can neither see nor change that.

Before Python 3.12 any allocation can start a collection, whose callbacks and finalizers let other threads run. Python
3.11 also makes a frame's object when it is first asked for: if the frame's thread then returns from it, the
interpreter goes on with freed memory.

No Python may run between the hold and its release, or a `gc.disable()` of the script's could be undone. So the state is
read and changed in one call, and that comes after the audit hooks which `sys._current_frames` calls first.
"""

import ctypes
import gc
import sys
from _thread import get_ident
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from itertools import compress, repeat
from operator import methodcaller

_call = methodcaller("__call__")
_disable = ctypes.PYFUNCTYPE(ctypes.c_int)(("PyGC_Disable", ctypes.pythonapi))  # tells whether it was on
_NEEDED = sys.version_info < (3, 12)


class _LastHook:
    """An audit hook that holds no Python. It does the work that waits for a thread's `sys._current_frames`."""

    def __init__(self) -> None:
        self.waiting: dict[int, Callable[[], object]] = {}
        self.later_hooks: list[object] = []
        work = map(_call, map(self.waiting.pop, iter(get_ident, None), repeat(tuple)))
        events = {
            "sys._current_frames": property(partial(next, work)),
            "sys.addaudithook": property(self.later_hooks.append),
        }
        sys.addaudithook(partial(getattr, type("Events", (), events)()))


class Hold:
    """The hold for one reading of the stacks. `begin` and `end` act once, when they are iterated."""

    _hook: _LastHook | None = None

    def __init__(self) -> None:
        was_on: list[int] = []
        self.begin = map(was_on.append, map(_call, [_disable] if _NEEDED else []))
        self.end = map(_call, compress([gc.enable], was_on))

    def before_frames(self) -> Iterable[object]:
        """What to iterate just before `sys._current_frames`, so that the hold has begun when it makes the frames."""
        # A hook can never be removed and taxes every audited call, so a process without any gets none.
        if not _NEEDED or not (Hold._hook or _is_audited()):
            return self.begin
        if Hold._hook is None or Hold._hook.later_hooks:
            Hold._hook = _LastHook()
        Hold._hook.waiting[get_ident()] = partial(deque, self.begin, 0)
        return ()


def _is_audited() -> bool:
    try:
        sys.audit(0)  # type: ignore[arg-type]  # it looks at the event's name only if there is a hook to call
    except TypeError:
        return True
    return False
