"""The stack samples of a recording."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from paceline.core.values import Location, StrEnum
from paceline.probe.events import Stacks, Via


class Place(StrEnum):
    MAIN = "main"
    THREAD = "thread"
    WORKER = "worker"


@dataclass(frozen=True)
class Stack:
    lines: tuple[Location, ...]  # the user's frames, outermost first
    call: str | None  # the library function that the innermost of them called
    leaf: str | None
    phase: int
    place: Place
    via: Via | None = None
    on_device: bool = False  # it is no sample, but stands for the kernels that its statement has launched


def read_samples(events: Iterable[Stacks], steps: pd.DataFrame) -> tuple[pd.DataFrame, list[Stack]]:
    """The samples (time, weight in seconds, index of the stack, step), and the stacks."""
    stacks: dict[Stack, int] = {}
    numbers: dict[tuple[int, int], int] = {}
    times, weights, indices = [], [], []
    for event in events:
        for new in event.new:
            place = Place.WORKER if event.pid else Place.THREAD if new.place else Place.MAIN
            stack = Stack(new.lines, new.call, new.leaf, new.phase, place, new.via)
            numbers[event.pid, new.id] = stacks.setdefault(stack, len(stacks))
        whole = len(event.samples) // 3 * 3
        times += event.samples[0:whole:3]
        weights += event.samples[1:whole:3]
        indices += [numbers.get((event.pid, number), -1) for number in event.samples[2::3]]
    samples = pd.DataFrame({"time": times, "weight": weights, "stack": indices}, dtype=float)
    samples["step"] = np.searchsorted(steps["end"], samples["time"])
    samples = samples[(samples["stack"] >= 0) & (samples["step"] < len(steps))]
    return samples.astype({"stack": int}), list(stacks)
