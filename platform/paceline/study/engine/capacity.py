"""Estimate from one recording how many runs like it a node has room for, side by side."""

import math
from collections.abc import Sequence

from paceline.cluster.nodes import Node
from paceline.cluster.runner.request import Request
from paceline.probe.events import Ended, OnGpu
from paceline.storage.recording.recording import Recording

_IDLE_GPU_BYTES = 1 << 30  # the driver and a display hold less
_USUAL_PEAK_QUANTILE = 0.9  # of the cores in use: a brief burst does not count
_CORE_SLACK = 0.2  # a run that uses 1.2 cores still fits in one
_CORE_HEADROOM = 2  # as much again, for the sibling threads of its cores and for its watcher
_MEMORY_HEADROOM = 2


def parts_for(request: Request, recording: Recording, nodes: Sequence[Node]) -> dict[str, int]:
    """Return the number of runs that fit, for each node like the one that was measured. Empty if no two fit."""
    measured = next((node for node in nodes if node.name == recording.node_name), None)
    if measured is None or request.resources.nodes > 1:
        return {}
    parts = _runs_that_fit(request, recording, measured)
    if parts <= 1:
        return {}
    return {node.name: parts for node in nodes if (node.cpus, node.gpus) == (measured.cpus, measured.gpus)}


def _runs_that_fit(request: Request, recording: Recording, node: Node) -> int:
    cores = _cores_needed(recording)
    if cores is None or (node.gpus and not _can_take_any_gpu(request, recording)):
        return 1
    peak_bytes = recording.hardware["rss_bytes"].max()
    by_memory = (recording.info.machine.memory_bytes or 0) / (_MEMORY_HEADROOM * peak_bytes)
    if not by_memory > 0:  # also NaN, where the memory was not measured
        return 1
    limits = [node.cpus // cores, by_memory]
    gpus = min(1, node.gpus) if request.resources.gpus is None else request.resources.gpus
    if gpus:
        limits.append(node.gpus // gpus)
    return int(min(limits))


def _cores_needed(recording: Recording) -> int | None:
    hardware = recording.hardware
    if "cpu_cores" not in hardware or hardware.empty or "threads" not in recording.effect:
        return None
    demand = hardware["cpu_cores"] + hardware["run_queue_cores"].fillna(0)
    used_cores = math.ceil(float(demand.quantile(_USUAL_PEAK_QUANTILE)) - _CORE_SLACK)
    # Every thread gets a core: a pool that fills the node may be the very fault, and on fewer it would be another.
    pool_sizes = [int(recording.effect["threads"]), *(pool.threads for pool in recording.process.pools or ())]
    compute_threads = 1 if recording.events(OnGpu) else max(pool_sizes)
    threads_per_rank = compute_threads + int(recording.effect.get("workers") or 0)
    return _CORE_HEADROOM * max(used_cores, threads_per_rank * (len(recording.ranks) or 1))


def _can_take_any_gpu(request: Request, recording: Recording) -> bool:
    """Return whether any of the node's GPUs would do. Side by side, each run gets its own, and sees it as the first."""
    gpus = recording.info.machine.gpus
    used = {index for ended in recording.events(Ended) for index in ended.used_gpus}
    picks_its_own = request.resources.gpus is None and bool(used - {0})
    if picks_its_own or len({gpu.name for gpu in gpus}) > 1:
        return False
    return not used or not _another_gpu_is_busy(recording)


def _another_gpu_is_busy(recording: Recording) -> bool:
    """Look for a training that was started without Ray. Its memory and speed are not ours to take."""
    own_uuids = tuple(str(event.uuid) for event in recording.events_of_all_ranks(OnGpu))
    hardware = recording.hardware
    for gpu in recording.info.machine.gpus:
        column = f"gpu_{gpu.index}_memory_bytes"
        if not str(gpu.uuid).endswith(own_uuids) and column in hardware and (hardware[column] > _IDLE_GPU_BYTES).any():
            return True
    return False
