"""What the host was doing at a moment: in which phase, operator and line, and to what end."""

from functools import cached_property

import numpy as np
import pandas as pd

from paceline.analysis.trace import places
from paceline.analysis.trace.spans import Innermost, Mask, Numbers, Spans, Times, named, reach
from paceline.analysis.trace.steps import MARKER, Steps
from paceline.core.values import Location, StrEnum
from paceline.storage.recording.timeline import Timeline


class HostActivity(StrEnum):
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


_NODE = r"^autograd::engine|Backward\d*$|AccumulateGrad$"
_LOADS, _UPDATES = r"^enumerate\(DataLoader\)|dataloader\.py\(\d+\): __iter__", r"^Optimizer\.(?:step|zero_grad)#"
_SAVES = r"serialization\.py\(\d+\): save$|safetensors.*: save"
_COLLECTIVES = r"^(?:gloo|nccl):|^c10d::|^record_param_comms"
_LONG_US = 1000  # no dispatch takes as long, even under the profiler
_CALL_US = 30  # what an operator takes with no arithmetic, under the profiler


def _take(table: pd.DataFrame, column: str, rows: Numbers) -> Numbers:
    return np.append(table[column].to_numpy(), -1)[rows]


def _names(table: pd.DataFrame, rows: Numbers) -> pd.Categorical:
    """As categories, since a long trace has millions of rows and few names."""
    names = table["name"].cat.set_categories(table["name"].cat.categories.union([""]))
    return pd.Categorical.from_codes(np.append(names.cat.codes, 0)[rows], dtype=names.dtype)


def _first_of(tests: dict[str, Mask], default: str) -> pd.Categorical:
    codes = np.select(list(tests.values()), range(len(tests)), len(tests))
    return pd.Categorical.from_codes(codes, pd.Index([*tests, default]))


def _is(marked: Mask, rows: Numbers) -> Mask:
    return np.append(marked, False)[rows]


class _Thread:
    """The profiler's kinds of event overlap each other without nesting, so each is looked up apart."""

    def __init__(self, timeline: Timeline, number: int, users: Mask) -> None:
        operators, calls, functions = timeline.operators, timeline.calls, timeline.functions
        own = operators[(operators["thread"] == number) & ~named(operators, MARKER)]
        torch = own[named(own, "^aten::")]
        self.operator = Innermost(torch[torch["start"] >= reach(torch)])
        self.scope, self.node = Innermost(own.drop(torch.index)), Innermost(own[named(own, _NODE)])
        self.begins = own["start"].to_numpy()
        self.loader = Innermost(own[named(own, _LOADS)])
        self.call = Innermost(calls[calls["thread"] == number])
        self.function = Innermost(functions[(functions["thread"] == number) & users])
        self.events = pd.concat([own, functions[functions["thread"] == number]][: 1 + bool(len(functions))])
        self.events["name"] = self.events["name"].astype("category")

    def spans(self, pattern: str) -> Spans:
        return Spans(self.events[named(self.events, pattern)])


class Host:
    def __init__(self, timeline: Timeline, steps: Steps) -> None:
        self._timeline, self._steps, self._threads = timeline, steps, dict[int, _Thread]()
        self.places: list[Location] = []
        self._in_functions = self._numbered(timeline.functions["name"])
        self._in_stacks = self._numbered(timeline.operators["stack"])

    def _numbered(self, stacks: pd.Series) -> Numbers:
        """For each event its position in `places`, or -1; and a last -1, which stands for no event."""
        found = [self._timeline.statements.get(one) or places.in_stack(one) for one in stacks.cat.categories]
        known = {one: n for n, one in enumerate(self.places)}
        numbers = np.array([known.setdefault(one, len(known)) if one else -1 for one in found], int)
        self.places = list(known)
        return np.append(numbers[stacks.cat.codes.to_numpy()], -1)

    def _thread(self, number: int) -> _Thread:
        if number not in self._threads:
            self._threads[number] = _Thread(self._timeline, number, self._in_functions[:-1] >= 0)
        return self._threads[number]

    @cached_property
    def _nodes(self) -> pd.DataFrame:
        return self._timeline.operators[named(self._timeline.operators, _NODE)]

    @cached_property
    def _backward(self) -> Spans:
        """The nodes, and the gaps between them in which the training loop does nothing."""
        nodes, main = Spans(self._nodes), self._thread(self._steps.thread)
        begins = main.begins[~nodes.holds(main.begins)]
        quiet = np.diff(np.searchsorted(begins, [nodes.ends[:-1], nodes.starts[1:]]), axis=0)[0] == 0
        ends = np.append(np.where(quiet, nodes.starts[1:], nodes.ends[:-1]), nodes.ends[-1:])
        return Spans(pd.DataFrame({"start": nodes.starts, "end": ends}))

    def _phases(self, times: Times) -> pd.Categorical:
        main, backward, steps = self._thread(self._steps.thread), self._backward, self._steps
        step_ends = np.append(steps.ends, np.inf)[np.searchsorted(steps.ends, times)]
        ahead = np.append(backward.starts, np.inf)[np.searchsorted(backward.starts, times)] < step_ends
        tests = [main.spans(_LOADS).holds(times), backward.holds(times), main.spans(_UPDATES).holds(times)]
        tests.append(ahead | (not len(backward.starts)))
        return _first_of(dict(zip(("data", "backward", "optimizer", "forward"), tests, strict=True)), "other")

    @cached_property
    def _makers(self) -> pd.Series:
        """By sequence number, the line of the forward operator that made the node."""
        operators = self._timeline.operators
        own = operators[(operators["sequence"] >= 0) & (operators["thread"] == self._steps.thread)]
        own = own[~named(own, _NODE) & ~self._backward.holds(own["start"].to_numpy())]
        lines = pd.Series(self._lines(self._thread(self._steps.thread), own["start"].to_numpy()), own["sequence"])
        return lines[~lines.index.duplicated(keep="last")]

    def _lines(self, thread: _Thread, times: Times) -> Numbers:
        found = self._in_functions[thread.function.at(times)]
        for layer in (thread.operator, thread.scope):
            found = np.where(found >= 0, found, self._in_stacks[layer.at(times)])
        return found

    @cached_property
    def _computes(self) -> Mask:
        """The operators that are long for their arithmetic, and not for the many small ones that they call."""
        operators = self._timeline.operators
        starts, ends = operators["start"].to_numpy(), operators["end"].to_numpy()
        inside = np.maximum(1, np.searchsorted(starts, ends) - np.arange(len(starts)))
        return np.asarray(ends - starts > np.maximum(_LONG_US * bool(len(self._timeline.work)), _CALL_US * inside))

    def _holding(self, thread: _Thread, number: int, pattern: str) -> Mask:
        """The operators that hold a call of that name, or one that launches device work of that name."""
        calls, work = self._timeline.calls, self._timeline.work
        found = named(calls, pattern) | calls["correlation"].isin(work["correlation"][named(work, pattern)])
        rows = thread.operator.at(calls["start"][found & (calls["thread"] == number)].to_numpy())
        return np.isin(np.arange(len(self._timeline.operators)), rows)

    def _on(self, number: int, times: Times, lengths: Times) -> pd.DataFrame:
        operators, calls, thread = self._timeline.operators, self._timeline.calls, self._thread(number)
        layers = thread.operator, thread.scope, thread.node, thread.loader, thread.call
        operator, scope, node, loader, call = (one.at(times) for one in layers)
        launches = self._holding(thread, number, "")
        moves = _is(named(operators, r"^aten::(?:to|copy_|_to_copy|pin_memory)$"), operator)
        doings = {
            HostActivity.LOADING: thread.spans(_LOADS).holds(times),
            HostActivity.SAVING: thread.spans(_SAVES).holds(times),
            HostActivity.UPLOADING: moves & _is(self._holding(thread, number, "HtoD"), operator),
            HostActivity.SYNCHRONISING: _is(named(calls, "Synchronize"), call)
            | _is(self._holding(thread, number, r"DtoH \(Device -> (?:Pageable|Host)|Synchronize"), operator),
            HostActivity.ALLOCATING: _is(named(calls, r"^(?:cuda|hip)(?:Free|Malloc|HostAlloc)"), call),
            HostActivity.DRIVER: _is((calls["end"] - calls["start"] > _LONG_US).to_numpy(), call),
            HostActivity.COMMUNICATING: _is(named(operators, _COLLECTIVES), scope),
            HostActivity.COMPUTING: _is(self._computes & ~launches, operator),
            HostActivity.UNSEEN: (operator < 0) & (lengths > _LONG_US),
        }
        # Between two nodes, autograd clears up after the first.
        latest = np.append(self._nodes.index, -1)[np.searchsorted(self._nodes["start"], times, side="right") - 1]
        node = np.where(node >= 0, node, latest)
        makers = self._makers.reindex(_take(operators, "sequence", node), fill_value=-1).to_numpy()
        telling = np.select([loader >= 0, operator >= 0], [loader, operator], scope)
        return pd.DataFrame(
            {
                "doing": _first_of({one.value: test for one, test in doings.items()}, HostActivity.DISPATCHING.value),
                "operator": _names(operators, telling),
                "call": _names(calls, call),
                # `loss.backward()` is never an answer.
                "place": np.where(self._backward.holds(times), makers, self._lines(thread, times)),
            }
        )

    def at(self, threads: Numbers, times: Times, lengths: Times | None = None) -> pd.DataFrame:
        """For each moment: `phase`, `doing`, `operator`, `call`, and `place`, which is a position in `places`."""
        lengths = np.zeros(len(times)) if lengths is None else lengths
        parts = [
            self._on(int(number), times[own], lengths[own]).set_index(np.flatnonzero(own))
            for number in np.unique(np.append(threads, self._steps.thread))
            for own in [threads == number]
        ]
        return pd.concat(parts).sort_index().assign(phase=self._phases(times))

    def pieces(self) -> pd.DataFrame:
        """The steps, cut wherever the host turns to something else. In the backward pass, that is autograd's thread."""
        steps, nodes = self._steps, self._nodes
        threads = [self._thread(int(number)) for number in {steps.thread, *nodes["thread"].unique()}]
        cuts = [layer.times for one in threads for layer in (one.operator, one.scope, one.call, one.function)]
        main = self._thread(steps.thread)
        cuts += [edge for one in map(main.spans, (_LOADS, _SAVES)) for edge in (one.starts, one.ends)]
        edges = np.unique(np.concatenate([steps.starts, steps.ends, *cuts]))
        edges = edges[np.isfinite(edges)]
        inside = Spans(pd.DataFrame({"start": steps.starts, "end": steps.ends})).holds(edges[:-1])
        starts, ends = edges[:-1][inside], edges[1:][inside]
        latest = np.searchsorted(nodes["start"], starts, side="right") - 1
        running = np.where(self._backward.holds(starts), _take(nodes, "thread", latest), steps.thread)
        return self.at(running, starts, ends - starts).assign(start=starts, end=ends)
