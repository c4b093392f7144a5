"""Read the other threads' stacks as they are at one instant.

It all happens in one call into C, in which no other thread runs. A walk in Python would be interrupted, and then find
a function at a later line than its callee was called from.

No frame outlives that call. One that did would keep its function's variables after the return, and free them later,
in this thread. torch has guards among those which change their own thread's dispatch when they are freed.
"""

import ctypes
import sys
import traceback
from _thread import get_ident
from collections import deque
from collections.abc import Callable
from itertools import chain
from operator import attrgetter, methodcaller
from types import CodeType, FrameType
from typing import Any

from paceline.probe.collector_hold import Hold

Call = tuple[CodeType, int, str]  # with its line and its module's name
Walk = list[Call]  # the innermost first
Reader = Callable[[], dict[int, Walk]]  # by thread, for all but the caller's
_call = methodcaller("__call__")
_caller = attrgetter("f_back")
_line = attrgetter("f_lineno")
_globals = attrgetter("f_globals")
_module = methodcaller("get", "__name__", "?")
# Reading `f_code` calls the audit hooks, and in one that is written in Python another thread can run.
_code = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(("PyFrame_GetCode", ctypes.pythonapi))


def of_this_thread() -> Walk:
    return [(frame.f_code, line, _module(frame.f_globals)) for frame, line in traceback.walk_stack(sys._getframe(1))]


def reader() -> Reader:
    """Make one reading ready ahead of its time, as a chain of lazy `map`s that C can run through in one call.

    A trial's thread soon takes the GIL back, and keeps it until its next call into torch. With cold caches this
    work takes longer than that, so the call would be blamed for whatever ran when the sample was due.
    """
    innermost: dict[int, FrameType] = {}
    hold = Hold()
    threads: list[int] = []
    found: list[Any] = []  # frames, one level of all the threads after another; None where a stack has ended
    present: list[bool] = []
    calls: list[Call] = []
    codes, lines, variables = (map(part, filter(None, found)) for part in (_code, _line, _globals))
    release = chain(map(_call, [innermost.clear, found.clear]), hold.end)
    steps = chain(
        map(innermost.update, map(_call, [sys._current_frames])),
        hold.begin,  # it has begun, unless one of the script's audit hooks refused ours
        map(innermost.pop, [get_ident()]),
        map(threads.extend, [innermost]),
        map(found.extend, [innermost.values()]),
        map(found.append, map(_caller, filter(None, found))),  # the list grows while it is read
        map(present.extend, [map(bool, found)]),
        map(calls.extend, [zip(codes, lines, map(_module, variables), strict=True)]),
        release,
    )

    def read() -> dict[int, Walk]:
        try:
            deque(chain(hold.before_frames(), steps), maxlen=0)
        finally:
            deque(release, maxlen=0)  # an audit hook can refuse the frames
        return _by_thread(threads, present, calls)

    return read


def _by_thread(threads: list[int], present: list[bool], calls: list[Call]) -> dict[int, Walk]:
    """Sort the calls by thread. Each level has the threads that had a frame in the level before."""
    walks: dict[int, Walk] = {thread: [] for thread in threads}
    turns = deque(threads)
    remaining = iter(calls)
    for is_frame in present:
        thread = turns.popleft()
        if is_frame:
            walks[thread].append(next(remaining))
            turns.append(thread)
    return walks
