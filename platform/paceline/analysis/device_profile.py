"""Charge the time of steps on a GPU to statements, by the device's clock.

The host's stack samples show where it waits, which is rarely what it waits for. So while the device works, the time
goes to the statement that launched the work, if that is known. The samples share only the time in which it idles.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from paceline.analysis.owners import inspected_near
from paceline.core.values import Location
from paceline.probe.events import Inspected, Launches, ModelCall
from paceline.probe.stream import BACKWARD, COLLECTIVE, EVALUATION, FORWARD, NO_PHASE, OPTIMIZER, PHASES
from paceline.storage.arrays import Mask
from paceline.storage.recording.device_times import BUSY_COLUMNS, busy_seconds
from paceline.storage.recording.profile import Place, Stack
from paceline.storage.recording.recording import Recording

# Kernels of these phases are shared out further by `Owners`, which knows the phase by such a call.
_CALLS = {BACKWARD: "torch.autograd.backward", OPTIMIZER: "torch.optim.Optimizer.step"}
_LEAST_KERNEL_SECONDS = 50e-6  # asking an idle device whether it is done can take this long
_MOST_ABOVE_INSPECTED = 1.5  # kernels that grow can differ by this from those of the nearest inspected step


@dataclass(frozen=True)
class StackTime:
    """The time that one stack takes in the mean step, and the number of samples that this rests on."""

    stack: Stack
    ms: float
    samples: float


def is_on_device_clock(recording: Recording, among: Mask) -> bool:
    return "gpu_busy" in recording.steps and bool((recording.steps["gpu_busy"][among] > 0).any())


def time_on_device_clock(
    recording: Recording, among: Mask, samples: pd.DataFrame, *, with_evaluation: bool
) -> list[StackTime]:
    """Each stack's time in the mean of the steps `among`. `samples` are the training thread's in those steps."""
    launches = _launches(recording, among)
    idle_samples = _while_idle(recording, samples)
    step_ms = 1000 * float(recording.steps["seconds"][among].mean())
    times = []
    for phase in range(len(PHASES)):
        if phase == EVALUATION and not with_evaluation:
            continue
        for stack, ms in _split_phase(recording, among, phase, launches, idle_samples):
            if ms > 0:
                # As many samples as would have fallen there: that is how sure of a line the others are.
                times.append(StackTime(stack, ms, len(samples) * ms / step_ms))
    return times


def _split_phase(
    recording: Recording, among: Mask, phase: int, launches: list[Launches], idle_samples: pd.DataFrame
) -> list[tuple[Stack, float]]:
    """Split a phase's milliseconds into inspected kernels, other kernels, collectives and the device's idle time."""
    steps, stacks = recording.steps, recording.profile[1]
    phase_ms = 1000 * float(steps[PHASES[phase]][among].fillna(0).mean())
    if not phase_ms:
        return []
    inspected = _from_inspection([entry for entry in launches if entry.phase == phase], stacks)
    inspected_ms = 1000 * sum(inspected.values())
    # The marks miss kernels that are launched and awaited between two of them. An inspection does not.
    busy_ms = max(1000 * float(steps[BUSY_COLUMNS[phase]][among].mean()), min(phase_ms, inspected_ms))
    waiting_ms = min(busy_ms, _ms_in_collectives(recording, among, phase))
    kernel_ms = explained_ms = busy_ms - waiting_ms
    if kernel_ms > _MOST_ABOVE_INSPECTED * inspected_ms:
        explained_ms = inspected_ms  # the rest is of statements that run too rarely to have been inspected

    idle_weights = idle_samples[idle_samples["phase"] == phase].groupby("stack")["weight"].sum()
    while_idle = {stacks[number]: weight for number, weight in idle_weights.items()}
    unknown_kernels = _kernels_of((), phase)
    return [
        *_shared_out(explained_ms, inspected, unknown_kernels),
        *_shared_out(kernel_ms - explained_ms, _from_model_calls(recording, among, phase), unknown_kernels),
        (Stack((), COLLECTIVE, None, phase, Place.MAIN), waiting_ms),
        *_shared_out(phase_ms - busy_ms, while_idle, Stack((), None, None, phase, Place.MAIN)),
    ]


def _shared_out(ms: float, weights: dict[Stack, float], fallback: Stack) -> list[tuple[Stack, float]]:
    total = sum(weights.values())
    if not total:
        return [(fallback, ms)]
    return [(stack, ms * weight / total) for stack, weight in weights.items()]


def _kernels_of(lines: tuple[Location, ...], phase: int) -> Stack:
    return Stack(lines, None if lines else _CALLS.get(phase), None, phase, Place.MAIN, on_device=True)


def _while_idle(recording: Recording, samples: pd.DataFrame) -> pd.DataFrame:
    """The samples taken while the device may have had nothing to do, each with the `phase` that it counts in."""
    phases = np.array([stack.phase for stack in recording.profile[1]], int)[samples["stack"]]
    marks, times = recording.marks, samples["time"].to_numpy()
    if len(marks) <= 1:
        return samples.assign(phase=phases)
    following = np.searchsorted(marks["host_time"], times).clip(1, len(marks) - 1)
    before, span = np.array(marks[following - 1]), np.array(marks[following])
    busy = (times < before["host_time"] + before["lag"]) | (busy_seconds(span) >= span["seconds"])
    # A step that has only a timestamp is one span. In the others, loading may have turned out to be an evaluation's.
    is_known = recording.steps["detailed"].to_numpy()[samples["step"]] & (span["phase"] != NO_PHASE)
    return samples.assign(phase=np.where(is_known, span["phase"], phases))[~busy]


def _launches(recording: Recording, among: Mask) -> list[Launches]:
    """The launches of the nearest inspected steps, each with its part of the mean time of their kernels."""
    inspected = [event for event in recording.events(Inspected) if event.launches]
    near = inspected_near(recording, among, inspected)
    launches = [
        entry._replace(device_seconds=max(0.0, entry.device_seconds - _LEAST_KERNEL_SECONDS) / len(near))
        for event in near
        for entry in event.launches
    ]
    if recording.steps["evaluation"][among].any():
        return launches
    # A call without gradients, on a batch that is then trained on, is a part of the forward pass.
    return [entry._replace(phase=FORWARD) if entry.phase == EVALUATION else entry for entry in launches]


def _from_inspection(launches: list[Launches], stacks: list[Stack]) -> dict[Stack, float]:
    callers = {stack.lines[-1]: stack.lines for stack in stacks if stack.lines and stack.place == Place.MAIN}
    shares: dict[Stack, float] = defaultdict(float)
    for entry in launches:
        if entry.device_seconds:
            shares[_kernels_of(callers.get(entry.where, (entry.where,)), entry.phase)] += entry.device_seconds
    return shares


def _from_model_calls(recording: Recording, among: Mask, phase: int) -> dict[Stack, float]:
    """Kernel seconds by top-level module call, each of which has its own span. Other kernels get no line."""
    calls = {event.number: event.lines for event in recording.events(ModelCall)}
    if phase not in (FORWARD, EVALUATION) or not calls:
        return {}
    steps, marks = recording.steps, recording.marks
    marks = marks[marks["phase"] == phase]
    step = np.searchsorted(steps["end"].to_numpy(), marks["host_time"])
    marks = marks[np.append(among & steps["detailed"].to_numpy(), False)[step]]
    seconds = pd.Series(busy_seconds(marks)).groupby(marks["model_call"]).sum()
    shares: dict[Stack, float] = defaultdict(float)
    for number, part in seconds[seconds > 0].items():
        shares[_kernels_of(calls.get(number, ()), phase)] += part
    return shares


def _ms_in_collectives(recording: Recording, among: Mask, phase: int) -> float:
    """The time in which a device waits for other ranks. It counts as busy, but does no work of a statement's."""
    waits, marks = recording.waits, recording.marks
    if not len(waits) or not len(marks):
        return 0.0
    step = np.searchsorted(recording.steps["end"].to_numpy(), waits["time"])
    span = np.searchsorted(marks["host_time"], waits["time"]).clip(max=len(marks) - 1)
    own = np.append(among, False)[step] & (marks["phase"][span] == phase)
    return 1000 * float(waits["seconds"][own].sum()) / int(among.sum())
