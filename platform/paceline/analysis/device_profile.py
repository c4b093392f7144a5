"""Charge the time of steps on a GPU to statements, by the device's clock.

The host's stack samples show where it waits, which is rarely what it waits for. So while the device works, the time
goes to the statement that launched the work, if that is known. The samples share only the time in which it idles.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from paceline.analysis.owners import inspected_near
from paceline.analysis.shape import Mask
from paceline.core.values import Location
from paceline.probe.events import Inspected, Launches, ModelCall
from paceline.probe.stream import BACKWARD, COLLECTIVE, EVALUATION, FORWARD, NO_PHASE, OPTIMIZER, PHASES
from paceline.storage.recording.device_times import BUSY_COLUMNS, busy_seconds
from paceline.storage.recording.profile import Place, Stack
from paceline.storage.recording.recording import Recording

# Kernels of these phases are shared out further by `Owners`, which knows the phase by such a call.
_CALLS = {BACKWARD: "torch.autograd.backward", OPTIMIZER: "torch.optim.Optimizer.step"}
_LEAST_KERNEL_SECONDS = 50e-6  # asking an idle device whether it is done can take this long
_MOST_ABOVE_INSPECTED = 1.5  # kernels that grow can differ by this from those of the nearest inspected step


@dataclass(frozen=True)
class Spent:
    stack: Stack
    ms: float  # a step
    samples: float


def is_on_device_clock(recording: Recording, among: Mask) -> bool:
    return "gpu_busy" in recording.steps and bool((recording.steps["gpu_busy"][among] > 0).any())


def spent_on_device_clock(
    recording: Recording, among: Mask, samples: pd.DataFrame, *, with_evaluation: bool
) -> list[Spent]:
    """`samples` are those of the training's own thread in the steps `among`."""
    steps, stacks = recording.steps[among], recording.profile[1]
    launches = _launches(recording, among)
    idle_samples = _while_idle(recording, samples)
    total_ms = 1000 * float(steps["seconds"].mean())

    spent: list[Spent] = []
    for phase, name in enumerate(PHASES):
        phase_ms = 1000 * float(steps[name].fillna(0).mean())
        if not phase_ms or (phase == EVALUATION and not with_evaluation):
            continue
        inspected = _from_inspection([entry for entry in launches if entry.phase == phase], stacks)
        inspected_ms = 1000 * sum(inspected.values())
        # The marks miss kernels that are launched and awaited between two of them. An inspection does not.
        busy_ms = max(1000 * float(steps[BUSY_COLUMNS[phase]].mean()), min(phase_ms, inspected_ms))
        waiting_ms = min(busy_ms, _ms_in_collectives(recording, among, phase))
        explained_ms = busy_ms - waiting_ms
        if explained_ms > _MOST_ABOVE_INSPECTED * inspected_ms:
            explained_ms = inspected_ms  # the rest is of statements that run too rarely to have been inspected

        weights = idle_samples[idle_samples["phase"] == phase].groupby("stack")["weight"].sum()
        idlers = {stacks[number]: weight for number, weight in weights.items()}
        for ms, shares, unknown in (
            (explained_ms, inspected, _kernels_of((), phase)),
            (busy_ms - waiting_ms - explained_ms, _from_model_calls(recording, among, phase), _kernels_of((), phase)),
            (waiting_ms, {}, Stack((), COLLECTIVE, None, phase, Place.MAIN)),
            (phase_ms - busy_ms, idlers, Stack((), None, None, phase, Place.MAIN)),
        ):
            whole = sum(shares.values())
            parts = {stack: share / whole for stack, share in shares.items()} if whole else {unknown: 1.0}
            # As many samples as would have fallen there: that is how sure of a line the others are.
            spent += [Spent(stack, ms * part, len(samples) * ms * part / total_ms) for stack, part in parts.items()]
    return [entry for entry in spent if entry.ms > 0]


def _kernels_of(lines: tuple[Location, ...], phase: int) -> Stack:
    return Stack(lines, None if lines else _CALLS.get(phase), None, phase, Place.MAIN, on_device=True)


def _while_idle(recording: Recording, samples: pd.DataFrame) -> pd.DataFrame:
    """The samples taken while the device may have had nothing to do, each with the `phase` that it counts in."""
    phases = np.array([stack.phase for stack in recording.profile[1]], int)[samples["stack"]]
    marks, times = recording.marks, samples["time"].to_numpy()
    if len(marks) < 2:
        return samples.assign(phase=phases)
    following = np.searchsorted(marks["host_time"], times).clip(1, len(marks) - 1)
    before, span = np.array(marks[following - 1]), np.array(marks[following])
    busy = (times < before["host_time"] + before["lag"]) | (busy_seconds(span) >= span["seconds"])
    # A step that was only stamped is one span. In the others, loading may have turned out to be an evaluation's.
    is_known = recording.steps["detailed"].to_numpy()[samples["step"]] & (span["phase"] != NO_PHASE)
    return samples.assign(phase=np.where(is_known, span["phase"], phases))[~busy]


def _launches(recording: Recording, among: Mask) -> list[Launches]:
    """Those of the inspected steps nearest to these, each with its part of the mean time of their kernels."""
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
    for entry in (entry for entry in launches if entry.device_seconds):
        shares[_kernels_of(callers.get(entry.where, (entry.where,)), entry.phase)] += entry.device_seconds
    return shares


def _from_model_calls(recording: Recording, among: Mask, phase: int) -> dict[Stack, float]:
    """Each top-level module call has its own span, and the other kernels get no line."""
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
    """A device that waits in a collective for other ranks counts as busy, but does no work of a statement's."""
    waits, marks = recording.waits, recording.marks
    if not len(waits) or not len(marks):
        return 0.0
    step = np.searchsorted(recording.steps["end"].to_numpy(), waits["time"])
    span = np.searchsorted(marks["host_time"], waits["time"]).clip(max=len(marks) - 1)
    own = np.append(among, False)[step] & (marks["phase"][span] == phase)
    return 1000 * float(waits["seconds"][own].sum()) / int(among.sum())
