"""Time each torch call of one step, and charge each node of its backward pass to the call that made it.

On a GPU the host waits for the device around each, so that a time is that of the call's own kernels too.
Autograd numbers its nodes as it makes them, so a call owns the numbers that were given out while it ran.
"""

import bisect
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch

from paceline.probe import frames
from paceline.probe.events import Work, clock
from paceline.probe.instruments.graph import walk
from paceline.probe.stream import OPTIMIZER, OTHER, PHASES
from paceline.probe.tracker import Tracker

Key = tuple[frames.Place | None, str, str, int]  # the line, the layer, the operation and the phase
# A call that does next to no arithmetic takes about this long.
_CALL_SECONDS = 20e-6
# The inspected step may be the last, and be followed by an hour of something else.
_MOST_CALLS, _MOST_NODES, _MOST_KEPT = 20_000, 50_000, 300
_EARLIER: Key = (None, "", "", OTHER)
_next_number = torch._C._autograd._get_sequence_nr


@dataclass
class _Sum:
    calls: int = 0
    seconds: float = 0.0
    elements: int = 0
    nodes: int = 0
    backward_seconds: float = 0.0
    copies: int = 1


class Operations(torch.overrides.TorchFunctionMode):
    def __init__(self, tracker: Tracker, watch: Callable[..., None]) -> None:
        super().__init__()
        self._tracker, self._watch = tracker, watch
        self._describe, self._hook = (tracker.error_guard(one, "inspection") for one in (self._key, self._time_nodes))
        self._sums: dict[Key, _Sum] = defaultdict(_Sum)
        self._numbers, self._makers = [0], [_EARLIER]
        self._layers: dict[int, str] = {}
        self._modules: dict[Key, set[int]] = defaultdict(set)
        self._touched: dict[int, Key] = {}
        self._handles: list[Any] = []
        self._calls, self._since, self._last = 0, 0.0, _Sum()
        self.arithmetic: Counter[str] = Counter()
        self.active, self._leaving = True, False

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if self.active and name in ("backward", "grad") and args:
            self._hook(args[0])
        if not self.active or name in ("backward", "grad", "__get__", "__set__"):
            return function(*args, **kwargs)
        self._watch(name, args, kwargs)
        key = self._describe(function, name, args) or _EARLIER
        self._drain()
        started = clock()
        result = function(*args, **kwargs)
        device_seconds = self._drain()
        seconds, total = clock() - started, self._sums[key]
        total.calls += 1
        total.seconds += seconds
        if type(result) is torch.Tensor:
            total.elements = max(total.elements, result.numel())
        working_seconds = seconds if device_seconds is None else device_seconds
        self.arithmetic[PHASES[key[3]]] += max(0.0, working_seconds - _CALL_SECONDS)  # type: ignore[assignment]
        return result

    def _drain(self) -> float | None:
        """Wait for the GPU, and return how long that took. None if the training is on none."""
        device_clock = self._tracker.device_clock
        return None if device_clock is None else device_clock.drain()

    def _key(self, function: Any, name: str, args: Any) -> Key:
        self._calls += 1
        self.active = self._calls < _MOST_CALLS or self._tracker.phase != OPTIMIZER
        if self._calls > _MOST_CALLS:  # the backward pass is still to be timed
            return self._makers[-1]
        layer, module = self._layer()
        key = frames.caller(), layer, name, self._tracker.phase
        self._modules[key].add(module)
        self._sums[key].copies = len(self._modules[key])
        self._numbers.append(_next_number())
        self._makers.append(key)
        tensors = [one for arg in args[:3] for one in (arg[:1] if type(arg) in (list, tuple) else [arg])]
        sizes = [one.numel() for one in tensors if type(one) in (torch.Tensor, torch.nn.Parameter)]
        self._sums[key].elements = max([self._sums[key].elements, *sizes])
        # What leaves hooks on a weight makes the weight's own node slow.
        leaves_hooks = "hook" in name or "distributed" in (getattr(function, "__module__", None) or "")
        if leaves_hooks and tensors and torch.is_grad_enabled():
            self._touched[id(tensors[0])] = key
        return key

    def _layer(self) -> tuple[str, int]:
        """The innermost module at work: its name in the outermost, which numbered copies share, and its id."""
        modules = []
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            if frame.f_code.co_name == "_call_impl":
                modules.append(frame.f_locals["self"])
            frame = frame.f_back
        if modules and id(modules[0]) not in self._layers:
            for name, one in modules[-1].named_modules():
                name = re.sub(r"(?<=\.)\d+(?=\.)", "*", name)
                self._layers[id(one)] = f"{name} ({type(one).__name__})" if name else type(one).__name__
        return (
            (self._layers.setdefault(id(modules[0]), type(modules[0]).__name__), id(modules[0])) if modules else ("", 0)
        )

    def _time_nodes(self, roots: Any) -> None:
        roots = roots if isinstance(roots, (list, tuple)) else [roots]
        nodes = list(walk([root.grad_fn for root in roots if getattr(root, "grad_fn", None)]))[:_MOST_NODES]
        users: dict[Any, Key] = {}
        self._tracker.adding_hooks = True
        for node in nodes:
            if hasattr(node, "variable") and node in users:
                key = self._touched.get(id(node.variable), users[node])
            else:
                key = self._makers[bisect.bisect_right(self._numbers, node._sequence_nr()) - 1]
            users.update((parent, key) for parent, _ in node.next_functions if parent not in users)
            self._handles.append(node.register_hook(self._stamp(self._sums[key])))
            if not hasattr(node, "variable"):  # what comes before a weight's node is that weight's own hooks
                self._handles.append(node.register_prehook(self._charge_last))
        self._tracker.adding_hooks, self._since = False, 0.0

    def _charge_last(self, *_: Any) -> None:
        """Adding up a node's results comes after it, and for a slice of a large tensor costs more than the node."""
        self._drain()
        self._last.backward_seconds += clock() - self._since if self._since else 0.0
        self._since = clock()

    def _stamp(self, total: _Sum) -> Callable[..., None]:
        def after(*_: Any) -> None:
            total.nodes += 1
            self._last = total
            self._charge_last()

        return after

    def _leave(self) -> bool:
        if on_top := torch.overrides._get_current_function_mode() is self:
            self.__exit__(None, None, None)
        if self._leaving:
            sys.setprofile(None)
        return on_top

    def close(self) -> tuple[Work, ...]:
        self.active = False
        for handle in self._handles:
            handle.remove()
        if not self._leave() and sys.getprofile() is None:
            # With no optimizer a step ends inside backward(), where the mode is off the stack for the moment.
            self._leaving = True
            sys.setprofile(lambda frame, *_: frames.owner_of(frame.f_code.co_filename) == frames.USER and self._leave())
        kept = sorted(self._sums.items(), key=lambda pair: -pair[1].seconds - pair[1].backward_seconds)[:_MOST_KEPT]
        return tuple(Work(frames.with_source(key[0]), *key[1:], **vars(total)) for key, total in kept)
