"""What the host was doing at a moment: in which phase, operator and line, and in which activity."""

from functools import cached_property

import numpy as np
import pandas as pd

from paceline.analysis.arrays import Positions
from paceline.analysis.trace.places import innermost_user_location
from paceline.analysis.trace.spans import Innermost, Spans, latest_end_before, named
from paceline.analysis.trace.steps import MARKER, Steps
from paceline.core.values import Location, StrEnum
from paceline.storage.arrays import Floats, Mask
from paceline.storage.recording.timeline import Timeline


class HostActivity(StrEnum):
    """What the profiler's events show the host doing."""

    LOADING = "loading"
    SAVING = "saving"
    UPLOADING = "uploading"
    SYNCHRONISING = "synchronising"
    ALLOCATING = "allocating"
    DRIVER = "driver"  # a long call of the runtime, as when it first loads a kernel
    COMMUNICATING = "communicating"
    COMPUTING = "computing"  # on the CPU
    UNSEEN = "unseen"  # a long stretch outside any operator
    DISPATCHING = "dispatching"


# Patterns for the names of the profiler's events.
_AUTOGRAD_NODES = r"^autograd::engine|Backward\d*$|AccumulateGrad$"
_LOADS = r"^enumerate\(DataLoader\)|dataloader\.py\(\d+\): __iter__"
_UPDATES = r"^Optimizer\.(?:step|zero_grad)#"
_SAVES = r"serialization\.py\(\d+\): save$|safetensors.*: save"
_COLLECTIVES = r"^(?:gloo|nccl):|^c10d::|^record_param_comms"
_COPIES = r"^aten::(?:to|copy_|_to_copy|pin_memory)$"
_BLOCKING = r"DtoH \(Device -> (?:Pageable|Host)|Synchronize"
_ALLOCATIONS = r"^(?:cuda|hip)(?:Free|Malloc|HostAlloc)"

_LONG_US = 1000  # no dispatch takes as long, even under the profiler
_CALL_US = 30  # what an operator takes with no arithmetic, under the profiler


# In these lookups, row -1 stands for no event.
def _values_at(table: pd.DataFrame, column: str, rows: Positions) -> Positions:
    return np.append(table[column].to_numpy(), -1)[rows]


def _marked_at(marked: Mask, rows: Positions) -> Mask:
    return np.append(marked, False)[rows]


def _names_at(table: pd.DataFrame, rows: Positions) -> pd.Categorical:
    """The names as categories, since a long trace has millions of rows and few names."""
    names = table["name"].cat.set_categories(table["name"].cat.categories.union([""]))
    return pd.Categorical.from_codes(np.append(names.cat.codes, 0)[rows], dtype=names.dtype)


def _first_true(tests: dict[str, Mask], default: str) -> pd.Categorical:
    """For each moment, the name of the first test that holds."""
    codes = np.select(list(tests.values()), range(len(tests)), len(tests))
    return pd.Categorical.from_codes(codes, pd.Index([*tests, default]))


class _Thread:
    """One thread's events. The profiler's kinds of event overlap without nesting, so each is looked up apart."""

    def __init__(self, timeline: Timeline, number: int, is_user_function: Mask) -> None:
        self.number = number
        operators, calls, functions = timeline.operators, timeline.calls, timeline.functions
        own = operators[(operators["thread"] == number) & ~named(operators, MARKER)]
        aten = own[named(own, "^aten::")]
        self.operator = Innermost(aten[aten["start"] >= latest_end_before(aten)])  # only the outermost ones
        self.scope = Innermost(own.drop(aten.index))
        self.node = Innermost(own[named(own, _AUTOGRAD_NODES)])
        self.loader = Innermost(own[named(own, _LOADS)])
        self.call = Innermost(calls[calls["thread"] == number])
        self.function = Innermost(functions[(functions["thread"] == number) & is_user_function])
        self.starts = own["start"].to_numpy()
        events = pd.concat([own, functions[functions["thread"] == number]]) if len(functions) else own
        self._events = events.astype({"name": "category"})

    def spans(self, pattern: str) -> Spans:
        return Spans(self._events[named(self._events, pattern)])


class Host:
    """Looks up what the host was doing at any moments of a timeline."""

    def __init__(self, timeline: Timeline, steps: Steps) -> None:
        self._timeline = timeline
        self._steps = steps
        self._threads: dict[int, _Thread] = {}
        self.places: list[Location] = []  # the user's lines that the trace names
        self._function_places = self._register_places(timeline.functions["name"])
        self._operator_places = self._register_places(timeline.operators["stack"])

    def at(self, threads: Positions, times: Floats, lengths: Floats | None = None) -> pd.DataFrame:
        """For each moment: `phase`, `doing`, `operator`, `call`, and `place`, which is a position in `places`."""
        lengths = np.zeros(len(times)) if lengths is None else lengths
        parts = []
        for number in np.unique(np.append(threads, self._steps.thread)):
            own = threads == number
            part = self._on_thread(self._thread(int(number)), times[own], lengths[own])
            parts.append(part.set_index(np.flatnonzero(own)))
        return pd.concat(parts).sort_index().assign(phase=self._phases(times))

    def pieces(self) -> pd.DataFrame:
        """The steps, cut wherever the host turns to something else. In the backward pass, that is autograd's thread."""
        steps = self._steps
        cuts = [steps.starts, steps.ends]
        for number in {steps.thread, *self._nodes["thread"].unique()}:
            thread = self._thread(int(number))
            cuts += [thread.operator.times, thread.scope.times, thread.call.times, thread.function.times]
        for spans in (self._main.spans(_LOADS), self._main.spans(_SAVES)):
            cuts += [spans.starts, spans.ends]
        edges = np.unique(np.concatenate(cuts))
        edges = edges[np.isfinite(edges)]
        in_step = Spans(pd.DataFrame({"start": steps.starts, "end": steps.ends})).holds(edges[:-1])
        starts, ends = edges[:-1][in_step], edges[1:][in_step]
        autograd_threads = _values_at(self._nodes, "thread", self._latest_nodes(starts))
        threads = np.where(self._backward.holds(starts), autograd_threads, steps.thread)
        return self.at(threads, starts, ends - starts).assign(start=starts, end=ends)

    def _register_places(self, stacks: pd.Series) -> Positions:
        """For each event its position in `places`, or -1; and a last -1, which stands for no event."""
        known = {place: position for position, place in enumerate(self.places)}
        positions = []
        for stack in stacks.cat.categories:
            place = self._timeline.statements.get(stack) or innermost_user_location(stack)
            positions.append(known.setdefault(place, len(known)) if place else -1)
        self.places = list(known)
        return np.append(np.array(positions, int)[stacks.cat.codes.to_numpy()], -1)

    def _thread(self, number: int) -> _Thread:
        if number not in self._threads:
            self._threads[number] = _Thread(self._timeline, number, self._function_places[:-1] >= 0)
        return self._threads[number]

    @property
    def _main(self) -> _Thread:
        return self._thread(self._steps.thread)

    @cached_property
    def _nodes(self) -> pd.DataFrame:
        return self._timeline.operators[named(self._timeline.operators, _AUTOGRAD_NODES)]

    def _latest_nodes(self, times: Floats) -> Positions:
        """For each moment, the position in `_nodes` of the last one that has started."""
        return np.asarray(np.searchsorted(self._nodes["start"], times, side="right") - 1)

    @cached_property
    def _backward(self) -> Spans:
        """The backward passes: autograd's nodes, and the gaps between them in which the training loop does nothing."""
        nodes = Spans(self._nodes)
        other_starts = self._main.starts[~nodes.holds(self._main.starts)]
        gap_starts, gap_ends = nodes.ends[:-1], nodes.starts[1:]
        is_quiet = np.searchsorted(other_starts, gap_starts) == np.searchsorted(other_starts, gap_ends)
        ends = np.append(np.where(is_quiet, gap_ends, gap_starts), nodes.ends[-1:])
        return Spans(pd.DataFrame({"start": nodes.starts, "end": ends}))

    def _phases(self, times: Floats) -> pd.Categorical:
        backward, steps = self._backward, self._steps
        step_ends = np.append(steps.ends, np.inf)[np.searchsorted(steps.ends, times)]
        next_backward = np.append(backward.starts, np.inf)[np.searchsorted(backward.starts, times)]
        tests = {
            "data": self._main.spans(_LOADS).holds(times),
            "backward": backward.holds(times),
            "optimizer": self._main.spans(_UPDATES).holds(times),
            "forward": (next_backward < step_ends) | (len(backward.starts) == 0),
        }
        return _first_true(tests, "other")

    @cached_property
    def _forward_places(self) -> pd.Series:
        """By sequence number, the line of the forward operator that made a node."""
        operators = self._timeline.operators
        forward = operators[(operators["sequence"] >= 0) & (operators["thread"] == self._steps.thread)]
        forward = forward[~named(forward, _AUTOGRAD_NODES) & ~self._backward.holds(forward["start"].to_numpy())]
        places = pd.Series(self._places_at(self._main, forward["start"].to_numpy()), forward["sequence"])
        return places[~places.index.duplicated(keep="last")]

    def _places_at(self, thread: _Thread, times: Floats) -> Positions:
        places = self._function_places[thread.function.at(times)]
        for events in (thread.operator, thread.scope):
            places = np.where(places >= 0, places, self._operator_places[events.at(times)])
        return places

    @cached_property
    def _computes(self) -> Mask:
        """The operators that are long for their arithmetic, and not for the many small ones that they call."""
        operators = self._timeline.operators
        starts, ends = operators["start"].to_numpy(), operators["end"].to_numpy()
        nested = np.maximum(1, np.searchsorted(starts, ends) - np.arange(len(starts)))
        least_us = _LONG_US if len(self._timeline.work) else 0
        return np.asarray(ends - starts > np.maximum(least_us, _CALL_US * nested))

    def _operators_calling(self, thread: _Thread, pattern: str) -> Mask:
        """The operators that make a runtime call of that name, or one that launches device work of that name."""
        calls, work = self._timeline.calls, self._timeline.work
        matches = named(calls, pattern) | calls["correlation"].isin(work["correlation"][named(work, pattern)])
        rows = thread.operator.at(calls["start"][matches & (calls["thread"] == thread.number)].to_numpy())
        return np.isin(np.arange(len(self._timeline.operators)), rows)

    def _activities(self, thread: _Thread, times: Floats, lengths: Floats) -> pd.Categorical:
        operators, calls = self._timeline.operators, self._timeline.calls
        operator, call = thread.operator.at(times), thread.call.at(times)
        uploads = named(operators, _COPIES) & self._operators_calling(thread, "HtoD")
        blocks = self._operators_calling(thread, _BLOCKING)
        computes_on_cpu = self._computes & ~self._operators_calling(thread, "")
        tests = {
            HostActivity.LOADING: thread.spans(_LOADS).holds(times),
            HostActivity.SAVING: thread.spans(_SAVES).holds(times),
            HostActivity.UPLOADING: _marked_at(uploads, operator),
            HostActivity.SYNCHRONISING: _marked_at(named(calls, "Synchronize"), call) | _marked_at(blocks, operator),
            HostActivity.ALLOCATING: _marked_at(named(calls, _ALLOCATIONS), call),
            HostActivity.DRIVER: _marked_at((calls["end"] - calls["start"] > _LONG_US).to_numpy(), call),
            HostActivity.COMMUNICATING: _marked_at(named(operators, _COLLECTIVES), thread.scope.at(times)),
            HostActivity.COMPUTING: _marked_at(computes_on_cpu, operator),
            HostActivity.UNSEEN: (operator < 0) & (lengths > _LONG_US),
        }
        return _first_true({activity.value: test for activity, test in tests.items()}, HostActivity.DISPATCHING.value)

    def _on_thread(self, thread: _Thread, times: Floats, lengths: Floats) -> pd.DataFrame:
        operators = self._timeline.operators
        # Between two nodes, autograd clears up after the first.
        node = thread.node.at(times)
        node = np.where(node >= 0, node, np.append(self._nodes.index, -1)[self._latest_nodes(times)])
        forward_places = self._forward_places.reindex(_values_at(operators, "sequence", node), fill_value=-1)
        loader, operator = thread.loader.at(times), thread.operator.at(times)
        most_telling = np.select([loader >= 0, operator >= 0], [loader, operator], thread.scope.at(times))
        return pd.DataFrame(
            {
                "doing": self._activities(thread, times, lengths),
                "operator": _names_at(operators, most_telling),
                "call": _names_at(self._timeline.calls, thread.call.at(times)),
                # `loss.backward()` is never an answer.
                "place": np.where(self._backward.holds(times), forward_places, self._places_at(thread, times)),
            }
        )
