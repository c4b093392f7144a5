"""What a recording shows of the GPU that it trained on."""

from dataclasses import dataclass

from paceline.analysis.verdict import judged_steps
from paceline.probe.events import OnGpu
from paceline.probe.instruments.memory import Allocator, MemoryUse
from paceline.probe.instruments.read_backs import ReadBackCounts
from paceline.storage.recording.recording import Recording


@dataclass(frozen=True, kw_only=True)
class GpuUse:
    name: str | None
    busy_share: float | None
    idle_share: float | None
    read_backs_per_step: float | None
    allocated_bytes: int | None
    reserved_bytes: int | None
    retries: int | None


def gpu_use(recording: Recording) -> GpuUse | None:
    """None unless it trained on one."""
    if not recording.events(OnGpu):
        return None
    steps = recording.steps
    timed = steps[judged_steps(steps)].dropna(subset="gpu_busy") if "gpu_busy" in steps else steps[:0]
    busy = float(timed["gpu_busy"].sum() / timed["seconds"].sum()) if len(timed) else None
    reads = [reading for reading in recording.events(ReadBackCounts) if reading.steps]
    count, inspected = sum(site[1] for one in reads for site in one.sites), sum(one.steps for one in reads)
    memory = next((one.gpu for one in reversed(recording.events(MemoryUse)) if one.gpu), Allocator(None, None, None))
    return GpuUse(
        name=recording.gpu.name if recording.gpu else None,
        busy_share=busy,
        idle_share=None if busy is None else 1 - busy,
        read_backs_per_step=count / inspected if inspected else None,
        **vars(memory),
    )
