"""The probe's one thread: it samples stacks by wall time and flushes the recording.

A thread rather than a timer signal: it takes nothing that the script could be using, interrupts
no system call, sees other threads, and keeps flushing while a step is stuck.
"""

import _thread
import ctypes
import random
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from paceline.probe import frames, stacks
from paceline.probe.error_guard import ErrorGuard
from paceline.probe.events import NewStack, Stacks, Via, clock
from paceline.probe.spec import Spec
from paceline.probe.stream import COLLECTIVE, FORWARD, UNPLACED, Stream

if TYPE_CHECKING:
    from paceline.probe.sampling_mode import SamplingMode
if sys.platform == "linux":
    import resource

_INSPECTED_HERTZ, _EARLY_HERTZ, _TRIAL_HERTZ, _SETTLED_HERTZ = 200, 40, 8, 2.5
# The rate falls after so long: the run has samples to spare, and each one holds the training up a little.
_EARLY_SECONDS, _EARLY_TRIAL_SECONDS = 3.0, 8.0
_LATE_HERTZ, _LATE_FROM_SECONDS, _LATE_BATCH = 1.15, 60.0, 8
_LONGEST_NAP_SECONDS = 0.98  # a training that is killed loses no more than a second
FLUSH_SECONDS = 0.4
# Sampling backs off so that deep stacks or many threads never cost more than this share of the time.
# A sample can cost 0.3 ms, and an inspected trial may be over in a second, so that gets more.
_DUTY, _INSPECTED_DUTY = 0.01, 0.05
_PYTHON_SWITCH_SECONDS = 0.005
# While the sampler of an inspected trial asks for the GIL; and otherwise in a trial. See `_set_switch_interval`.
_ASKING_SWITCH_SECONDS, _WORKING_SWITCH_SECONDS = 2e-6, 0.0001
_PR_SET_TIMERSLACK = 29
_MOST_STACKS = 10_000
# A sample that waited this long for the GIL may have left the line that was running when it was due.
_LATE_SECONDS = 0.0005
_start_thread, _sleep = _thread.start_new_thread, time.sleep
# Gives the thread to sample, its phase if that is followed, and what holds it up; or None for no sample.
Target = Callable[[], tuple[int, int | None, str | None] | None]


class Sampler:
    def __init__(self, stream: Stream, spec: Spec, target: Target) -> None:
        self._stream, self._target = stream, target
        usual = _TRIAL_HERTZ if spec.bare else _EARLY_HERTZ, _TRIAL_HERTZ if spec.trial else _SETTLED_HERTZ
        self._hertz = (_INSPECTED_HERTZ,) * 2 if spec.inspect else usual
        self._early = _EARLY_TRIAL_SECONDS if spec.trial else _EARLY_SECONDS
        self._began = clock()
        self.rests: SamplingMode | None = None
        self._phases: dict[Any, int] = {}  # of the lines that were sampled in steps with detail
        self._duty = _INSPECTED_DUTY if spec.inspect else _DUTY
        self._may_hurry = spec.trial  # a real training keeps its own switch interval
        self._asking_seconds = _ASKING_SWITCH_SECONDS if spec.inspect else _WORKING_SWITCH_SECONDS
        self._ids: dict[Any, int] = {}
        self._next_id = 0
        self._new: list[tuple[int, Any]] = []
        self._samples: list[float] = []
        self._cpu: dict[int, float] = {}
        self._stopped = False
        self._alone = False  # no other thread ran the user's code at the last sample

    def start(self, error_guard: ErrorGuard) -> None:
        # Not threading.Thread: the script's own thread counts and joins stay as they were.
        _start_thread(error_guard(self._loop), (error_guard(self._sample, "stacks"),))

    def hurry(self) -> None:
        """The pace has changed, so take the next samples as quickly as the first."""
        self._began, self._early = clock(), _EARLY_SECONDS / 2

    def stop(self) -> None:
        self._stopped = True
        self.flush()

    def flush(self, *, at_least: int = 1) -> None:
        """Fewer samples than `at_least` wait for the next time."""
        if self.rests is not None:
            self.rests.settle()
        if len(self._samples) >= 3 * at_least:
            samples, self._samples = self._samples, []
            new, self._new = self._new, []
            self._stream.emit(Stacks(new=tuple(_stored(*entry) for entry in new), samples=samples))
        self._stream.flush()

    def _rate(self, now: float) -> float:
        age, (first, least) = now - self._began, self._hertz
        if not self._may_hurry and age > _LATE_FROM_SECONDS:
            return _LATE_HERTZ
        return max(first * (self._early / max(age, self._early)) ** 2, least)

    def _loop(self, sample: Callable[[stacks.Reader, float, float, bool], None]) -> None:
        jitter = random.Random(0)  # so that samples cannot lock on to one part of a regular step
        flushed = clock()
        pause, held_up, costs = 1 / self._hertz[0], False, [0.0] * 5
        if self._may_hurry and sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_TIMERSLACK, 1)  # or each of this thread's waits lasts 50 us longer
        while not self._stopped:
            spread = min(0.5, _LONGEST_NAP_SECONDS / pause - 1)
            nap = pause * (jitter.uniform(1 - spread, 1 + spread) - 0.5 * held_up)
            read, waits, due = stacks.reader(), _waits(), clock() + nap
            if self._alone:
                _set_switch_interval(self._asking_seconds)
            _sleep(nap)
            now, started = clock(), time.thread_time()
            # Python makes a thread give way only after its switch interval. Before that, it gives way at
            # its next call into torch, which would get the blame for the Python code before it.
            late = not self._may_hurry and _LATE_SECONDS < now - due < sys.getswitchinterval() and _waits() != waits + 1
            # A long call that holds the GIL began, on average, half a pause before the sample was due. With a whole
            # pause on either side of it, it would take that much from its neighbours in every step.
            held_up = now - due > pause / 2
            sample(read, now, pause * (1 - 0.5 * held_up) + max(0.0, now - due), late)
            # By the median: a sample that loses the GIL to a long call burns time in asking for it back.
            costs = [*costs[1:], time.thread_time() - started]
            pause = max(1 / self._rate(now), min(sorted(costs)[2] / self._duty, FLUSH_SECONDS))
            if now - flushed >= FLUSH_SECONDS and not self._stopped:
                flushed = now
                self.flush(at_least=_LATE_BATCH if pause > 1 / _SETTLED_HERTZ else 1)

    def _sample(self, read: stacks.Reader, now: float, elapsed: float, late: bool) -> None:
        target = self._target()
        if target is not None:
            current = read()
            if self._alone:
                _set_switch_interval(_WORKING_SWITCH_SECONDS)
            thread, phase, held_by = target
            walk = _with_autograd_thread(current.pop(thread, []), current)
            stack = frames.describe(walk)
            if self.rests is not None:
                phase = self._phase(now, phase, stack, walk, self.rests)
            held_by = COLLECTIVE if frames.is_sharding(walk) else held_by
            others = bool(current) and self._sample_others(now, current)
            instead = held_by or (UNPLACED if late and not others else None)
            self._add(now, elapsed, (((), instead, None, None) if instead else stack, phase, None))
            if self._alone and others:
                _set_switch_interval(_PYTHON_SWITCH_SECONDS)
            self._alone = self._may_hurry and not others

    def _phase(
        self, now: float, known: int | None, stack: frames.Stack, walk: stacks.Walk, rests: "SamplingMode"
    ) -> int:
        if known is not None:
            if len(self._phases) < _MOST_STACKS:
                self._phases[stack[:2]] = known
            return known
        phase = frames.phase_of((code.co_filename, code.co_name) for code, _, _ in walk)
        if phase in (None, FORWARD):  # those can also be evaluation, or lie after the backward pass
            phase = self._phases.get(stack[:2], phase)
        return rests.seen_in(phase, now)

    def _sample_others(self, now: float, current: dict[int, stacks.Walk]) -> bool:
        """Weigh the script's other threads by the CPU time they used, so that idle ones vanish.

        True if any of them runs the user's code.
        """
        if sys.platform != "linux":
            return True
        used = {}
        for thread in threading.enumerate()[:64]:
            if thread.ident not in current or thread.native_id is None:
                continue
            stack = frames.describe(current[thread.ident])
            if not stack[0]:
                continue
            if (seconds := thread_seconds(thread)) is None:
                continue
            used[thread.native_id] = seconds
            spent = seconds - self._cpu.get(thread.native_id, seconds)
            if spent > 1e-4:
                self._add(now, spent, (stack, -1, "thread"))
        self._cpu = used
        return bool(used)

    def _add(self, now: float, weight: float, key: Any) -> None:
        number = self._ids.get(key)
        if number is None:
            if len(self._ids) >= _MOST_STACKS:
                self._ids.clear()
            number = self._ids[key] = self._next_id
            self._next_id += 1
            self._new.append((number, key))
        self._samples += (round(now, 6), round(weight, 6), number)


def _with_autograd_thread(walk: stacks.Walk, others: dict[int, stacks.Walk]) -> stacks.Walk:
    """On a GPU the backward pass runs in a thread of autograd's, hooks included, while its caller only waits.

    That thread's frames are taken from `others` and put on top of the caller's, where they would be on a CPU.
    """
    if not (others and walk and walk[0][0].co_name in ("_engine_run_backward", "run_backward")):
        return walk
    # `threading` has not started it, but makes a dummy for any thread that asks who it is, as logging does.
    started = {thread.ident for thread in threading.enumerate() if not isinstance(thread, threading._DummyThread)}
    foreign = next((ident for ident in others if ident not in started), None)
    return walk if foreign is None else others.pop(foreign) + walk


def _waits() -> int:
    """How often this thread has blocked: once for a sleep, and again if it had to wait for the GIL."""
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw if sys.platform == "linux" else 0


def thread_seconds(thread: threading.Thread) -> float | None:
    """The CPU time that a thread has used; None where the system does not tell."""
    if sys.platform != "linux" or thread.native_id is None:
        return None
    try:
        # The kernel's clock id for a thread; pthread_getcpuclockid can crash on one that ended.
        return time.clock_gettime((~thread.native_id << 3) | 6)
    except OSError:
        return None


def _set_switch_interval(seconds: float) -> None:
    """A sample that is due in pure Python waits this long for the GIL, or until a call into torch gives that up.

    So each such call is charged with as much of the Python before it: all of it, if it is a dataset's few lines on a
    fast machine. The interval matters only to threads that want the GIL. It stays Python's own if the script has
    threads, and the script's if that has set one.
    """
    ours = (_PYTHON_SWITCH_SECONDS, _ASKING_SWITCH_SECONDS, _WORKING_SWITCH_SECONDS)
    if any(abs(sys.getswitchinterval() - known) < _ASKING_SWITCH_SECONDS for known in ours):
        sys.setswitchinterval(seconds)


def _stored(number: int, key: Any) -> NewStack:
    (user, call, leaf, known), phase, place = key
    via = known and Via(
        known[0].part, known[1], known[0].function, frames.find(*known[0].arguments) if known[0].arguments else None
    )
    return NewStack(id=number, lines=frames.statements(user), call=call, leaf=leaf, phase=phase, place=place, via=via)
