"""What is being trained: where its optimizer and its large tensors were made, and a fingerprint of the weights."""

import weakref
from dataclasses import dataclass
from typing import Any

from paceline.core.values import Location
from paceline.probe import frames, stacks
from paceline.probe.events import Reading
from paceline.probe.plugins import Instrument

_READINGS = 4  # of each optimizer
_LARGE_SHARE, _LARGE_ELEMENTS = 0.1, 50_000
_SAMPLE = 4096


@dataclass(frozen=True, kw_only=True)
class Table:
    """A weight that is a large part of the model, or has a sparse gradient."""

    site: Location | None
    share: float  # of all the weights
    rows: int
    touched: int | None  # rows of its gradient that are not zero; of a sparse one, its entries
    sparse: bool


@dataclass(frozen=True, kw_only=True)
class Trained(Reading):
    kind = "trained"
    chain: tuple[Location, ...] = ()  # the user's calls that lead to the update
    optimizer: str | None = None
    takes_sparse: bool = False
    site: Location | None = None  # of the optimizer
    model_site: Location | None = None
    tensors: int = 0
    elements: int = 0
    states: int = 0  # that the optimizer keeps for each
    tables: tuple[Table, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Fingerprint(Reading):
    kind = "fingerprint"
    sums: tuple[float, ...]


class Weights(Instrument):
    name = "weights"
    _source = _readings = 0

    def install(self) -> None:
        self._sites: dict[int, tuple[Any, frames.Place | None]] = {}
        if self.probe.spec.inspect:
            self.torch.nn.modules.module.register_module_parameter_registration_hook(self.guarded(self._note))

    def _note(self, module: Any, name: str, weight: Any) -> None:
        if len(self._sites) < 100_000 and self._site(weight) is None:  # tying it does not make it again
            self._sites[id(weight)] = weakref.ref(weight), frames.caller()

    def _site(self, weight: Any) -> frames.Place | None:
        known, site = self._sites.get(id(weight), (lambda: None, None))
        return site if known() is weight else None

    def read(self) -> Trained | None:
        tracker = self.probe.tracker
        self._readings = self._readings + 1 if self._source == tracker.optimizer_serial else 1
        self._source, optimizer = tracker.optimizer_serial, tracker.optimizer()
        if self._readings > _READINGS or not (weights := [one for one in self.probe.weights() if one.requires_grad]):
            return None
        if not (chain := frames.statements(frames.describe(stacks.of_this_thread())[0])):
            return None  # it is exiting
        total, largest = sum(one.numel() for one in weights), max(weights, key=lambda one: one.numel())
        kind, groups = type(optimizer).__name__, getattr(optimizer, "param_groups", ())
        decays = any(group.get("weight_decay") or group.get("momentum") for group in groups)
        return Trained(
            chain=chain,
            optimizer=optimizer and kind,
            takes_sparse=kind in ("SGD", "Adagrad") and not decays,
            site=frames.with_source(self.probe.optimizer_sites.get(optimizer)) if optimizer else None,
            model_site=frames.with_source(self._site(largest)),
            tensors=len(weights),
            elements=total,
            states=len(optimizer.state.get(largest, ())) if optimizer else 0,
            tables=tuple(filter(None, (self._table(one, total) for one in weights if self.probe.spec.inspect)))[:8],
        )

    def _table(self, weight: Any, total: int) -> Table | None:
        gradient = weight.grad
        sparse = gradient is not None and gradient.is_sparse
        if weight.dim() != 2 or not (sparse or weight.numel() >= max(_LARGE_ELEMENTS, _LARGE_SHARE * total)):
            return None
        touched = None if gradient is None else gradient._nnz() if sparse else int(gradient.any(dim=1).sum())
        site = frames.with_source(self._site(weight))
        return Table(site=site, share=weight.numel() / total, rows=len(weight), touched=touched, sparse=sparse)

    def read_at_limit(self) -> Fingerprint | None:
        optimizers = list(self.probe.tracker.born)
        weights = [one for each in optimizers for group in each.param_groups for one in group["params"]]
        plain = [one.detach() for one in weights or self.probe.weights() if type(one.detach()) is self.torch.Tensor]
        samples = [
            one.flatten()[:: one.numel() // _SAMPLE | 1].cpu().abs().double() for one in plain if not one.is_sparse
        ]
        return (
            Fingerprint(sums=tuple(float(one.sum()) for one in samples[:: len(samples) // 64 + 1])) if samples else None
        )
