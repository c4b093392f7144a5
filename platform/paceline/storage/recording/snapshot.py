"""What `paceline attach` records of a running training, from outside, in a few seconds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from paceline.storage.recording.info import Machine

Frame = tuple[str, int, str]  # file, line, function
Frames = tuple[Frame, ...]  # outermost first


@dataclass(frozen=True)
class SampledThread:
    """The stack samples of one Python thread."""

    samples: Sequence[Frames]  # in order
    busy: float | None = None  # the share of the time in which it ran, or waited for a core
    running: float | None = None  # the share in which it ran


@dataclass(frozen=True, kw_only=True)
class SampledProcess:
    """One process of the training, as it was sampled."""

    pid: int
    parent: int
    rank: int | None = None  # if its environment tells
    is_worker: bool = False  # by its name; its stacks may tell too
    threads: Sequence[SampledThread] = ()  # those that run Python
    busy_threads: int = 0  # that ran, or wanted to, for a good part of the time
    stopped: bool = False
    on_gpu: bool = False


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """The processes of one training, and their machine, over the seconds for which they were sampled."""

    pid: int
    seconds: float
    processes: Sequence[SampledProcess]  # those that were sampled
    left_out: int = 0  # the number of the training's processes that were not
    root: str = ""  # the prefix through which its files are reached, if it runs in a container
    started: float = 0.0  # Unix time
    machine: Machine = field(default_factory=Machine)
    hardware: Mapping[str, float | None] = field(default_factory=dict)  # means, named as in hardware.csv
    own_gpus: Sequence[int] = ()  # NVML's numbers for those that it uses, if NVML can tell
    blind: str | None = None  # why no stack could be read, and what would allow it
    ended: bool = False

    @property
    def on_gpu(self) -> bool:
        return any(process.on_gpu for process in self.processes)

    @property
    def gpu_busy_bounds(self) -> tuple[float, float]:
        """The lowest and the highest share of the time for which one of the training's GPUs can have been busy."""
        if not self.on_gpu:
            return 0.0, 0.0
        numbers = self.own_gpus or [gpu.index for gpu in self.machine.gpus]
        percents = [self.hardware.get(f"gpu_{number}_utilization_percent") for number in numbers]
        shares = [percent / 100 for percent in percents if percent is not None]
        if not shares or len(shares) < len(numbers):
            return 0.0, 1.0
        return min(shares), max(shares)
