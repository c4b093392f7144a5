"""The user's container that has grown most, and the state of the GPU's allocator."""

from dataclasses import dataclass

from paceline.core.values import Location
from paceline.probe import frames, variables
from paceline.probe.events import Reading
from paceline.probe.plugins import Instrument

_STATISTICS = ("allocated_bytes.all.current", "reserved_bytes.all.current", "num_alloc_retries")


@dataclass(frozen=True)
class Allocator:
    allocated_bytes: int | None
    reserved_bytes: int | None
    retries: int | None


@dataclass(frozen=True, kw_only=True)
class MemoryUse(Reading):
    kind = "memory_pressure"
    name: str | None = None
    length: int = 0
    type: str = ""
    site: Location | None = None
    gpu: Allocator | None = None


class Memory(Instrument):
    name = "memory"

    def install(self) -> None:
        self._lengths: dict[str, int] = {}

    def read(self) -> MemoryUse | None:
        device = self.probe.gpu
        gpu = None if device is None else Allocator(*map(self.torch.cuda.memory_stats(device).get, _STATISTICS))
        grown = []
        for variable in variables.of_user(self.probe.tracker.model(), trial=self.probe.spec.trial):
            length = variable.length()
            if length is not None and length > self._lengths.setdefault(variable.name, length) + 20:
                # Tensors weigh more than the numbers that every script lists.
                last = variable.tensor()
                weight = 1 if last is None else last.numel() * (1 if last.grad_fn is None else 1000)
                plain = type(variable.value) is list and type(variable.value[-1]) in (int, float)
                grown.append((0 if plain else length * weight, length, variable))
        if len(self._lengths) > 10_000:
            self._lengths.clear()
        if not grown or not (top := max(grown, key=lambda entry: entry[0]))[0]:
            return MemoryUse(gpu=gpu) if gpu else None
        return MemoryUse(
            name=top[2].name,
            length=top[1],
            type=type(top[2].value).__name__,
            site=frames.with_source(top[2].assignment()),
            gpu=gpu,
        )
