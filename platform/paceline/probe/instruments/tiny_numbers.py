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
NOTICEABLE = 0.02  # the least share of a tensor's numbers that is recorded
_MASKED_BELOW = -1e4  # an argument this low is a mask, which a softmax handles at full speed
_SAMPLE_SIZE = 2048  # few enough to start no thread pool
_FEWEST_ELEMENTS = 64  # a smaller tensor costs too little to matter
_MOST_COPIED_ELEMENTS = 1 << 22  # one that is not contiguous is copied to be sampled
_MOST_TENSORS = 8  # the largest weights stand for all
_WITHOUT_SIGN = 0x7FFFFFFF
_LEAST_NORMAL_BITS = 0x800000


@dataclass(frozen=True, kw_only=True)
class TinyShares(Reading):
    """Where a noticeable share of the numbers underflow."""

    kind = "underflow"
    # "argument" or "operand", the operation, its line, and the share of the numbers.
    operations: tuple[tuple[str, str, Location | None, float], ...] = ()
    shares: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # subnormal and zero, by tensor's role
    elements: int = 0
    site: Location | None = None  # of the optimizer


class TinyNumbers(Instrument):
    """Samples the operations of inspected steps, and the largest weights between steps."""

    name = "tiny_numbers"

    def install(self) -> None:
        self._operations: dict[tuple[str, str, frames.Place | None], float] = {}
        self.probe.on_operation(self._on_operation)

    def _sample(self, tensor: Any) -> Any:
        """Some of the numbers of a dense float32 CPU tensor; None for anything else."""
        torch = self.torch
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.dtype != torch.float32 or not tensor.is_cpu:
            return None
        if tensor.layout != torch.strided or tensor.is_nested or tensor.numel() < _FEWEST_ELEMENTS:
            return None
        if tensor.untyped_storage().nbytes() == 0:  # FSDP frees it between uses
            return None
        if tensor.is_contiguous():
            flat = tensor.detach().as_strided((tensor.numel(),), (1,))
        elif tensor.numel() < _MOST_COPIED_ELEMENTS:
            flat = tensor.detach().reshape(-1)
        else:
            return None
        return flat[:: len(flat) // _SAMPLE_SIZE | 1]  # an odd stride, so as not to stay in a few columns

    def _subnormal_share(self, values: Any) -> float:
        bits = values.contiguous().view(self.torch.int32) & _WITHOUT_SIGN  # as integers, which flushing cannot hide
        return float(((bits > 0) & (bits < _LEAST_NORMAL_BITS)).sum()) / len(values)

    def _underflowing_share(self, name: str, args: Any, kwargs: Any) -> float:
        """The share of the arguments of an exp or a softmax for which the result underflows."""
        values = self._sample(args[0])
        dim = kwargs.get("dim", args[1] if len(args) > 1 else None)
        if values is not None and name in SOFTMAXES and dim is not None:
            logits = args[0].detach()
            values = self._sample(logits - logits.amax(dim, keepdim=True))
        if values is None:
            return 0.0
        underflows = values < EXP_UNDERFLOWS_BELOW
        if name in SOFTMAXES:
            underflows &= values > _MASKED_BELOW
        return float(underflows.float().mean())

    def _on_operation(self, name: str, args: Any, kwargs: Any) -> None:
        if not args or self.probe.phase == OPTIMIZER:  # its state is read between steps
            return
        if name in ("exp", "exp_", *SOFTMAXES):
            self._note_share("argument", name, self._underflowing_share(name, args, kwargs))
        for operand in args[:2]:
            values = self._sample(operand)
            if values is not None:
                self._note_share("operand", name, self._subnormal_share(values))

    def _note_share(self, kind: str, operation: str, share: float) -> None:
        if share >= NOTICEABLE:
            key = kind, operation, frames.caller()
            self._operations[key] = max(share, self._operations.get(key, 0.0))

    def _subnormal_and_zero_shares(self, role: str, tensors: list[Any]) -> tuple[float, float]:
        """Zeros count only among squares, whose root is slow for them too."""
        elements = 0
        subnormals = zeros = 0.0
        for tensor in tensors:
            values = self._sample(tensor)
            if values is None:
                continue
            elements += tensor.numel()
            subnormals += self._subnormal_share(values) * tensor.numel()
            if role in SQUARES:
                zeros += float((values == 0).float().mean()) * tensor.numel()
        return (subnormals / elements, zeros / elements) if elements else (0.0, 0.0)

    def _shares_by_role(self, optimizer: Any, weights: list[Any]) -> dict[str, tuple[float, float]]:
        by_role: dict[str, list[Any]] = {"weights": weights, "gradients": [weight.grad for weight in weights]}
        for weight in weights:
            for role, state in optimizer.state.get(weight, {}).items():
                by_role.setdefault(str(role), []).append(state)
        shares = {}
        for role, tensors in by_role.items():
            subnormal, zero = self._subnormal_and_zero_shares(role, tensors)
            if max(subnormal, zero) >= NOTICEABLE:
                shares[role] = round(subnormal, 4), round(zero, 4)
        return shares

    def read(self) -> TinyShares | None:
        seen, self._operations = self._operations, {}
        operations = tuple((kind, name, frames.with_source(site), share) for (kind, name, site), share in seen.items())
        optimizer = self.probe.optimizer()
        if optimizer is not None:
            weights = sorted(self.probe.weights(), key=lambda weight: -weight.numel())[:_MOST_TENSORS]
            shares = self._shares_by_role(optimizer, weights)
            if shares:
                elements = sum(weight.numel() for weight in weights)
                site = frames.with_source(self.probe.optimizer_site(optimizer))
                return TinyShares(operations=operations, shares=shares, elements=elements, site=site)
        return TinyShares(operations=operations) if operations else None
