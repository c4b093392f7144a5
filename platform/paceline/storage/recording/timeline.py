"""A profiler trace as tables: events on host threads and device streams, linked by correlation id."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from paceline.core.values import Location, StrEnum


class Activity(StrEnum):
    """What a device does during one event."""

    COMPUTE = "compute"
    COPY = "copy"
    COMMUNICATION = "communication"


@dataclass(frozen=True)
class TracedDevice:
    """A GPU, as a trace describes it."""

    name: str | None = None
    generation: int | None = None  # the major number of NVIDIA's compute capability


@dataclass(frozen=True, kw_only=True, eq=False)
class Timeline:
    """The events of one trace, in four tables.

    Each table has `name`, and `start` and `end` in microseconds, and is in order of start, the outermost first. The
    host's tables also have `thread`. The comments below name the further columns. A number that an event lacks is -1.
    """

    name: str
    operators: pd.DataFrame  # torch's, and annotations: `sequence`, which ties a backward node to its maker; `stack`
    calls: pd.DataFrame  # of the CUDA or HIP runtime: `correlation`
    functions: pd.DataFrame  # of Python, if stacks were recorded
    work: pd.DataFrame  # on devices: `activity`, `device`, `stream`, `correlation`, `bytes`
    devices: dict[int, TracedDevice]
    rank: int | None = None
    world_size: int | None = None
    statements: Mapping[str, Location] = field(default_factory=dict)  # of a trial, by their names in `functions`
