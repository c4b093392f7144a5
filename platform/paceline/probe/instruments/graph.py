"""The size of the autograd graph behind the loss, and the variable that carries it from step to step."""

from dataclasses import dataclass, replace
from typing import Any

from paceline.core.values import Location
from paceline.probe import frames, variables
from paceline.probe.events import Reading, clock
from paceline.probe.plugins import Instrument

_MOST_NODES = 200_000


@dataclass(frozen=True, kw_only=True)
class GraphSize(Reading):
    kind = "graph_growth"
    nodes: int
    name: str | None = None
    site: Location | None = None


def walk(roots: list[Any], barriers: Any = ()) -> dict[Any, None]:
    """The nodes that backward would visit, nearest first, not looking behind `barriers`."""
    seen: dict[Any, None] = dict.fromkeys(roots)
    queue = list(seen)
    for node in queue:
        if node not in barriers and len(seen) < _MOST_NODES:
            for parent, _ in node.next_functions:
                if parent is not None and parent not in seen:
                    seen[parent] = None
                    queue.append(parent)
    return seen


class Graph(Instrument):
    name = "graph"
    _carrier: tuple[str | None, Location | None] = None, None
    _searches = _first = _nodes = 0
    _grown = False
    _not_before = 0.0

    def install(self) -> None:
        self._held: dict[Any, variables.Variable] = {}
        self.probe.tracker.loss_watcher = self._watcher = self.guarded(self._count)

    def read(self) -> GraphSize | None:
        if clock() < self._not_before:
            return None
        nodes, self._nodes = self._nodes, 0
        if self._searches < 5 and not self._carrier[0] and self.probe.tracker.steps > 2 and self._grown:
            # Which variable's history does the next loss reach into?
            self._searches += 1
            self._held = {}
            for variable in variables.of_user(self.probe.tracker.model(), trial=self.probe.spec.trial):
                if (node := getattr(variable.tensor(), "grad_fn", None)) is not None:
                    self._held.setdefault(node, replace(variable, value=None))  # not kept alive
        self.probe.tracker.loss_watcher = self._watcher
        return GraphSize(nodes=nodes, name=self._carrier[0], site=self._carrier[1]) if nodes else None

    def _count(self, loss: Any) -> None:
        roots = [] if loss.grad_fn is None else [loss.grad_fn]
        held, self._held = self._held, {}
        started = clock()
        self._nodes = len(walk(roots))
        self._not_before = clock() + min((clock() - started) * (20 if self.probe.spec.trial else 500), 60)
        self._first = self._first or self._nodes
        self._grown = self._nodes > self._first + 4
        for variable in [held[node] for node in walk(roots, held) if node in held] if held else []:
            if (site := variable.assignment()) is not None:
                self._carrier = variable.name, frames.with_source(site)
                break
