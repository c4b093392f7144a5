"""What a recording shows of the GPU that it trained on."""

from dataclasses import dataclass

from paceline.analysis.verdict import judged_steps
from paceline.probe.events import OnGpu
from paceline.probe.instruments.memory import Allocator, MemoryUse
from paceline.probe.instruments.read_backs import ReadBackCounts
from paceline.storage.recording.recording import Recording


@dataclass(frozen=True, kw_only=True)
class GpuUse:
    """How busy and how full a training kept its GPU. None for what was not measured."""

    name: str | None
    busy_share: float | None
    idle_share: float | None
    read_backs_per_step: float | None
    allocated_bytes: int | None
    reserved_bytes: int | None
    retries: int | None


def gpu_use(recording: Recording) -> GpuUse | None:
    """None unless it trained on a GPU."""
    if not recording.events(OnGpu):
        return None
    busy_share = _busy_share(recording)
    allocators = [reading.gpu for reading in recording.events(MemoryUse) if reading.gpu]
    allocator = allocators[-1] if allocators else Allocator(None, None, None)
    return GpuUse(
        name=recording.gpu.name if recording.gpu else None,
        busy_share=busy_share,
        idle_share=None if busy_share is None else 1 - busy_share,
        read_backs_per_step=_read_backs_per_step(recording),
        allocated_bytes=allocator.allocated_bytes,
        reserved_bytes=allocator.reserved_bytes,
        retries=allocator.retries,
    )


def _busy_share(recording: Recording) -> float | None:
    steps = recording.steps
    if "gpu_busy" not in steps:
        return None
    timed = steps[judged_steps(steps)].dropna(subset="gpu_busy")
    return float(timed["gpu_busy"].sum() / timed["seconds"].sum()) if len(timed) else None


def _read_backs_per_step(recording: Recording) -> float | None:
    readings = [reading for reading in recording.events(ReadBackCounts) if reading.steps]
    if not readings:
        return None
    read_backs = sum(site[1] for reading in readings for site in reading.sites)
    return read_backs / sum(reading.steps for reading in readings)
