"""Experiments at run time: throttle or memoize a statement, and report whether that took hold.

`launch/editing.py` turns the statement's value into `reuse.take() if reuse.has(inputs) else reuse.keep(value)`.
"""

import contextlib
import ctypes
import functools
import hashlib
import pickle
import random
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from paceline.core.change import Edit, Experiment
from paceline.probe import start
from paceline.probe.events import Event

Node = TypeVar("Node")

ONCE_IN = 50  # a throttled statement runs once in so many times, which leaves 2% of its cost
_CHECKED_HITS = (1, 2, 64, 1024)  # at these cache hits the value is computed again, to see that it stays the same
_MAX_CACHE_ENTRIES = 200_000  # with the next, so that a cache that never hits cannot exhaust the memory
_MAX_CACHE_BYTES = 1 << 30
_MAX_KEY_BYTES = 1 << 18  # hashing a larger input in each call would cost more than memoizing saves
_ASSUMED_ITEM_BYTES = 1024  # of an item in a list, tuple or dict


@dataclass(frozen=True, kw_only=True)
class Reused(Event):
    """An experiment has reused a value; or has found that the value differs, and given up."""

    kind = "reused"
    edit: Edit
    differs: bool = False


def block_to_throttle(statement: Node, ancestors: Iterable[Node], trains: Callable[[Node], bool]) -> Node:
    """Return the outermost loop or `with` around a statement, in its function, that does not train; or the statement.

    An experiment and the patch that it vouches for must skip the same block, so both ask here. `ancestors` are
    innermost first, and may be nodes of `ast` or of LibCST, whose classes have the same names.
    """
    block = statement
    for outer in ancestors:
        kind = type(outer).__name__
        if kind in ("FunctionDef", "AsyncFunctionDef", "ClassDef", "Module") or trains(outer):
            break
        if kind in ("For", "While", "With"):  # not `if step % 10`, which may do nothing when its turn comes
            block = outer
    return block


def _fingerprint(value: Any, max_bytes: int) -> Any:
    """Return something hashable that is equal for equal values.

    What is opaque or over `max_bytes` goes by its address in a cache key, and by its type in a check of a result.
    """
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    if type(value) in (tuple, list, dict) and len(value) * _ASSUMED_ITEM_BYTES <= max_bytes:
        items = value.items() if type(value) is dict else value
        return tuple(_fingerprint(item, max_bytes) for item in items)
    is_key = max_bytes <= _MAX_KEY_BYTES
    with contextlib.suppress(Exception):  # the script's objects can raise anything
        if getattr(value, "requires_grad", False):
            return object()  # it is being trained, or has a graph: never the same
        if hasattr(value, "nbytes") and value.nbytes <= max_bytes:
            return tuple(value.shape), hashlib.blake2b(_content_of(value)).digest()
        if not is_key:
            return pickle.dumps(value)
    return id(value) if is_key else type(value)


def _content_of(array: Any) -> Any:
    """Return the bytes of a NumPy array or a tensor."""
    if not hasattr(array, "to_dense"):
        return array.tobytes()
    dense = array.to_dense().cpu().contiguous().clone()
    return ctypes.string_at(dense.data_ptr(), dense.nbytes)


def _size_in_bytes(value: Any) -> int:
    """Count the arrays and tensors in a value, one level deep."""
    if type(value) is dict:
        parts = list(value.values())
    elif type(value) is tuple:
        parts = list(value)
    else:
        parts = [value]
    sizes = [getattr(part, "nbytes", 0) for part in parts]
    return sum(size for size in sizes if type(size) is int)


def _random_state() -> object:
    states: list[object] = [random.getstate()]
    numpy_random = sys.modules.get("numpy.random")
    if numpy_random is not None:
        states.append(numpy_random.get_state())
    torch = sys.modules.get("torch")
    if torch is not None:
        states.append(torch.get_rng_state())
        if torch.cuda.is_initialized():
            states.append(torch.cuda.get_rng_state())
    return _fingerprint(states, _MAX_CACHE_BYTES)


def _seed_all(seed: int) -> None:
    random.seed(seed)
    for module, function in (("numpy.random", "seed"), ("torch", "manual_seed")):
        if module in sys.modules:
            getattr(sys.modules[module], function)(seed)


class Reuse:
    """Decides, each time that an edited statement is reached, whether it runs or an earlier value is used."""

    def __init__(self, edit: Edit) -> None:
        self._edit = edit
        self._reported: set[bool] = set()

    def has(self, *inputs: Any) -> bool:
        """Whether to skip the statement this time."""
        raise NotImplementedError

    def take(self) -> Any:
        """Return the value that stands in for the skipped statement."""
        raise NotImplementedError

    def keep(self, value: Any = None) -> Any:
        """Note the value of the statement, which has just run, and return it."""
        raise NotImplementedError

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Apply the experiment to a whole function, as a decorator."""

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if self.has(args, kwargs):
                return self.take()
            return self.keep(function(*args, **kwargs))

        return call

    def _report_once(self, differs: bool) -> None:
        if differs not in self._reported and start.probe is not None:
            self._reported.add(differs)
            start.probe.stream.emit(Reused(edit=self._edit, differs=differs))


class Throttle(Reuse):
    """Runs a statement once in `ONCE_IN` times. As the control it always runs it, and only reseeds alike."""

    def __init__(self, edit: Edit) -> None:
        super().__init__(edit)
        self._calls = 0
        self._has_run = False
        self._last_value: Any = None
        self._state_before_first_run: object = None
        self._draws_numbers = False

    def has(self, *inputs: Any) -> bool:
        self._calls += 1
        if not self._has_run:
            self._state_before_first_run = _random_state()
            return False
        self._state_before_first_run = None
        return self._edit.experiment == Experiment.THROTTLE and self._calls % ONCE_IN != 1

    def take(self) -> Any:
        self._reseed_if_it_draws()
        self._report_once(differs=False)
        return self._last_value

    def keep(self, value: Any = None) -> Any:
        self._reseed_if_it_draws()
        self._has_run = True
        self._last_value = value
        return value

    def _reseed_if_it_draws(self) -> None:
        """An evaluation that draws random numbers changes later steps without being needed by them.

        So the generators go on from a new seed, whether it ran or not. Restoring their state would not do: the control
        would then draw the same batch again and again, just as a skipped statement repeats it.
        """
        if self._state_before_first_run is not None and self._state_before_first_run != _random_state():
            self._draws_numbers = True
        if self._draws_numbers:
            _seed_all(self._calls)


class Memo(Reuse):
    """Memoizes a statement by its inputs, and gives up if the same inputs turn out to give another value."""

    def __init__(self, edit: Edit) -> None:
        super().__init__(edit)
        self._cache: dict[Any, Any] = {}
        self._cache_bytes = 0
        self._key: Any = None
        self._hits = 0

    @property
    def _has_given_up(self) -> bool:
        return True in self._reported

    def has(self, *inputs: Any) -> bool:
        self._key = _fingerprint(inputs, _MAX_KEY_BYTES)
        if self._key not in self._cache:
            return False
        self._hits += 1
        return self._hits not in _CHECKED_HITS and not self._has_given_up

    def take(self) -> Any:
        self._report_once(differs=False)
        return self._cache[self._key]

    def keep(self, value: Any = None) -> Any:
        if value is None:  # the statement is run for its effect
            self._report_once(differs=True)
        elif self._key not in self._cache:
            self._cache_bytes += _size_in_bytes(value)
            if len(self._cache) < _MAX_CACHE_ENTRIES and self._cache_bytes < _MAX_CACHE_BYTES:
                self._cache[self._key] = value
        elif not self._has_given_up:
            cached = self._cache[self._key]
            if _fingerprint(value, _MAX_CACHE_BYTES) != _fingerprint(cached, _MAX_CACHE_BYTES):
                self._report_once(differs=True)
        return value


def reuse_for(edit: Edit) -> Reuse:
    if edit.experiment in (Experiment.THROTTLE, Experiment.CONTROL):
        return Throttle(edit)
    return Memo(edit)


# One for each edit of this trial. The edited code finds its own here, by index.
running: list[Reuse] = []
