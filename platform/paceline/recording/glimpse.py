"""What a few seconds' look at a running training, from outside, has seen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from paceline.recording.info import Machine

Frame = tuple[str, int, str]  # file, line, function
Frames = tuple[Frame, ...]  # outermost first


@dataclass(frozen=True)
class Thread:
    samples: Sequence[Frames]  # in order
    busy: float | None = None  # the share of the time in which it ran, or waited for a core
    running: float | None = None  # in which it ran


@dataclass(frozen=True, kw_only=True)
class Seen:
    """One process."""

    pid: int
    parent: int
    rank: int | None = None  # if its environment tells
    is_worker: bool = False  # by its name; its stacks may tell too
    threads: Sequence[Thread] = ()  # that run Python
    busy_threads: int = 0  # that ran, or wanted to, for a good part of the time
    stopped: bool = False
    on_gpu: bool = False


@dataclass(frozen=True, kw_only=True)
class Glimpse:
    pid: int
    seconds: float
    processes: Sequence[Seen]  # that were looked at
    left_out: int = 0  # further processes of the training
    root: str = ""  # through which its files are reached, if it runs in a container
    started: float = 0.0  # Unix time
    machine: Machine = field(default_factory=Machine)
    hardware: Mapping[str, float | None] = field(default_factory=dict)  # means, named as in hardware.csv
    blind: str | None = None  # why no stack could be read, and what would allow it
    ended: bool = False
