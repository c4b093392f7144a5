"""run.json: what a run was, where it ran, and how it ended."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from paceline.core import serial
from paceline.core.change import Change
from paceline.core.values import StrEnum
from paceline.sandbox.plan import Method


class Status(StrEnum):
    RUNNING = "running"
    FINISHED = "finished"
    FAILED = "failed"
    INTERRUPTED = "interrupted"
    OUT_OF_TIME = "out_of_time"
    LOST = "lost"  # it was part of a block that never ended


class Start(StrEnum):
    PYTHON = "python"  # the user's real training
    FORK = "fork"
    COLD = "cold"


@dataclass(frozen=True, kw_only=True)
class Gpu:
    """As NVML describes it."""

    index: int
    name: str | None = None
    uuid: str | None = None
    memory_bytes: int | None = None
    max_clock_mhz: int | None = None
    power_limit_watts: float | None = None
    default_power_limit_watts: float | None = None
    driver: str | None = None


@dataclass(frozen=True, kw_only=True)
class Machine:
    host: str | None = None
    system: str | None = None
    cpu: str | None = None
    cpu_types: tuple[str, ...] | None = None  # the low-precision types that it has instructions for
    cpus: int | None = None
    physical_cpus: int | None = None
    memory_bytes: int | None = None
    gpus: tuple[Gpu, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Labels:
    """What a command needs to read a run back. Each has a subclass; the engine fills in these fields."""

    block: int = 0
    block_size: int = 1
    node: str | None = None


L = TypeVar("L", bound=Labels)


@dataclass(frozen=True, kw_only=True)
class RunInfo:
    workload: str
    arm: str
    settings: Change
    placeholders: tuple[str, ...] = ()
    imposed: str | None = None
    seed: int | None = None
    stored_labels: serial.Json = field(metadata={serial.STORED_AS: "labels"})
    start: Start
    started: float  # Unix time
    clock: float  # the run's own, at that moment
    status: Status
    exit_code: int | None = None
    reason: str | None = None  # why it did not finish
    seconds: float = 0.0
    guard: Method | None = None
    machine: Machine = field(default_factory=Machine)
    cold_start_seconds: float | None = None  # what a fork was spared
    other_cores: float | None = None  # used by other programs meanwhile
    trouble: str | None = None  # of Paceline's own
    lost: int = 0  # earlier attempts at it, in which a rank was killed
    cores: tuple[int, ...] = ()  # its own, if others ran beside it on the rest

    def labels(self, kind: type[L]) -> L:
        return serial.decode(kind, self.stored_labels)

    @cached_property
    def placement(self) -> Labels:
        return self.labels(Labels)

    @property
    def overrides(self) -> Change:
        return self.settings.without(*self.placeholders)
