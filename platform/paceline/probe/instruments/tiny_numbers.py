"""Numbers below float32's normal range: in the arguments of operations, the weights and the optimizer's state."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from paceline.core.values import Location
from paceline.probe import frames
from paceline.probe.events import Reading
from paceline.probe.plugins import Instrument
from paceline.probe.stream import OPTIMIZER

EXP_UNDERFLOWS_BELOW = -87.3
SQUARES = ("exp_avg_sq", "max_exp_avg_sq", "square_avg", "acc_delta")
SOFTMAXES = ("softmax", "log_softmax", "logsumexp")
NOTICEABLE = 0.02
_SAMPLE, _MOST_TENSORS = 2048, 8


@dataclass(frozen=True, kw_only=True)
class TinyShares(Reading):
    kind = "underflow"
    # "argument" or "operand", the operation, its line, and the share of the numbers.
    operations: tuple[tuple[str, str, Location | None, float], ...] = ()
    shares: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # subnormal and zero, by tensor's role
    elements: int = 0
    site: Location | None = None  # of the optimizer


class TinyNumbers(Instrument):
    name = "tiny_numbers"

    def install(self) -> None:
        self._operations: dict[tuple[str, str, frames.Place | None], float] = {}
        self.probe.inspector.operation_watchers.append(self._inspect)

    def _sample(self, tensor: Any) -> Any:
        """Some of a dense float32 CPU tensor, few enough to start no thread pool; else None."""
        torch = self.torch
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.dtype != torch.float32 or not tensor.is_cpu:
            return None
        if tensor.layout != torch.strided or tensor.is_nested or tensor.numel() < 64:
            return None
        if tensor.untyped_storage().nbytes() == 0:  # FSDP frees it between uses
            return None
        flat = tensor.detach().as_strided((tensor.numel(),), (1,)) if tensor.is_contiguous() else None
        flat = tensor.detach().reshape(-1) if flat is None and tensor.numel() < 1 << 22 else flat
        return None if flat is None else flat[:: len(flat) // _SAMPLE | 1]

    def _subnormal_share(self, values: Any) -> float:
        bits = values.contiguous().view(self.torch.int32) & 0x7FFFFFFF  # as integers, which flushing cannot hide
        return float(((bits > 0) & (bits < 0x800000)).sum()) / len(values)

    def _inspect(self, name: str, args: Any, kwargs: Any) -> None:
        """Called before each torch operation of an inspected step."""
        if not args or self.probe.tracker.phase == OPTIMIZER:  # its state is read between steps
            return
        found = {}
        if name in ("exp", "exp_", *SOFTMAXES) and (values := self._sample(args[0])) is not None:
            dim = kwargs.get("dim", args[1] if len(args) > 1 else None)
            if name in SOFTMAXES and dim is not None:
                values = self._sample(args[0].detach() - args[0].detach().amax(dim, keepdim=True))
            if values is not None:
                found["argument"] = float(((values < EXP_UNDERFLOWS_BELOW) & (values > -1e4)).float().mean())
                found["argument"] += float((values <= -1e4).float().mean()) * (name not in SOFTMAXES)
        operands = [values for operand in args[:2] if (values := self._sample(operand)) is not None]
        found["operand"] = max(map(self._subnormal_share, operands), default=0.0)
        for kind, share in found.items():
            if share >= NOTICEABLE:
                key = kind, name, frames.caller()
                self._operations[key] = max(share, self._operations.get(key, 0.0))

    def _shares(self, name: str, tensors: list[Any]) -> tuple[float, float] | None:
        samples = [(values, tensor.numel()) for tensor in tensors if (values := self._sample(tensor)) is not None]
        total = sum(count for _, count in samples) or 1
        subnormal = sum(self._subnormal_share(values) * count for values, count in samples) / total
        zero = sum(float((values == 0).float().mean()) * n for values, n in samples) / total if name in SQUARES else 0
        return (round(subnormal, 4), round(zero, 4)) if max(subnormal, zero) >= NOTICEABLE else None

    def read(self) -> TinyShares | None:
        seen, self._operations = self._operations, {}
        operations = tuple((kind, name, frames.with_source(site), share) for (kind, name, site), share in seen.items())
        if (optimizer := self.probe.tracker.optimizer()) is not None:
            weights = sorted(self.probe.weights(), key=lambda weight: -weight.numel())[:_MOST_TENSORS]
            tensors: dict[str, list[Any]] = {"weights": weights, "gradients": [weight.grad for weight in weights]}
            for weight in weights:
                for name, state in optimizer.state.get(weight, {}).items():
                    tensors.setdefault(str(name), []).append(state)
            if shares := {name: share for name, group in tensors.items() if (share := self._shares(name, group))}:
                site, elements = self.probe.optimizer_sites.get(optimizer), sum(weight.numel() for weight in weights)
                return TinyShares(
                    operations=operations, shares=shares, elements=elements, site=frames.with_source(site)
                )
        return TinyShares(operations=operations) if operations else None
