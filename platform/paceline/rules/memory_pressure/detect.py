"""Memory that grows until the system has to page, or the GPU's allocator has to retry."""

from paceline.analysis.evidence import Evidence
from paceline.core.units import size
from paceline.probe.instruments.memory import Memory, MemoryUse
from paceline.rules.cause import Cause, Hypothesis, Intervention
from paceline.rules.memory_pressure.runtime import SEGMENTS

_GROWTH_BYTES = 256 << 20
_PAGING_FAULTS_PER_S = 50
_FEW_RETRIES = 3
_FEWEST_SAMPLES = 6
_DAY_SECONDS = 86_400


class MemoryPressure(Cause):
    title = "memory pressure"
    instrument = Memory
    within = ("growing_work",)

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        return [*_on_gpu(evidence), *_on_host(evidence)]

    def unmeasured(self, evidence: Evidence) -> str | None:
        return "the run was too short" if len(evidence.hardware_table) < _FEWEST_SAMPLES else None


def _keeps_growing(start: float, middle: float, end: float) -> bool:
    """A cache that fills, or a larger second model, levels off."""
    return min(middle - start, end - middle) > (end - start) / 5


def _on_host(evidence: Evidence) -> list[Hypothesis]:
    table = evidence.hardware_table
    if len(table) < _FEWEST_SAMPLES or "rss_bytes" not in table:
        return []
    used = (table["rss_bytes"] + table["swap_bytes"].fillna(0)).to_numpy()
    start, middle, end = used[len(used) // 10], used[len(used) // 2], used[-2:].max()
    faults, swapped = evidence.hardware("major_faults_per_s") or 0, evidence.hardware("swap_bytes") or 0
    paging = evidence.verdict.changes and (faults >= _PAGING_FAULTS_PER_S or swapped > _GROWTH_BYTES / 4)
    if end - start < _GROWTH_BYTES or not (paging or _keeps_growing(start, middle, end)) or evidence.verdict.more_work:
        return []
    summary = f"Memory grows from {size(start)} to {size(end)}."
    seconds = table["time"].iloc[-1] - table["time"].iloc[len(used) // 2]
    left = table["available_bytes"].iloc[-1] / max((end - middle) / seconds, 1)
    if paging:
        summary += f" The slow steps take {faults:,.0f} major page faults a second, with {size(swapped)} in swap."
    elif left < _DAY_SECONDS:
        summary += f" Projection: at this pace the machine's memory is full in {left / 60:,.0f} more minutes."
    else:
        return []
    if (growing := evidence.growing_container()) is not None:
        summary += f" `{growing.name}` has grown to {growing.length:,} items."
    where = growing.site if growing else None
    fix = "Keep less: store .item() or .detach() in place of tensors with history, and bound what is collected."
    if not paging:
        return [Hypothesis(summary, fix, where, explains=False)]
    tested = "Freed memory is left in fragments. Start with MALLOC_MMAP_THRESHOLD_=65536 in the environment."
    intervention = Intervention({"release_memory": True}, "With freed memory returned at once", tested, decisive=False)
    return [Hypothesis(summary, fix, where, (intervention,), share=evidence.slow_excess, explains=True)]


def _on_gpu(evidence: Evidence) -> list[Hypothesis]:
    readings = [one.gpu for one in evidence.events(MemoryUse) if one.gpu and one.gpu.reserved_bytes]
    if len(readings) < 3:
        return []
    first, middle, last = (readings[at].allocated_bytes or 0 for at in (0, len(readings) // 2, -1))
    retries, reserved = (readings[-1].retries or 0) - (readings[0].retries or 0), readings[-1].reserved_bytes or 0
    leaks = last - first >= _GROWTH_BYTES and _keeps_growing(first, middle, last)
    if retries < _FEW_RETRIES and (not leaks or evidence.verdict.more_work):
        return []
    summary = f"GPU memory in use goes from {size(first)} to {size(last)}, of {size(reserved)} reserved."
    fix, where = f"Start with {SEGMENTS} in the environment, or use a smaller batch.", None
    if leaks:
        fix = "Keep less on the GPU: store .item() or .detach().cpu() in place of tensors."
        where = growing.site if (growing := evidence.growing_container()) else None
    if retries < _FEW_RETRIES:
        return [Hypothesis(summary, fix, where, key="gpu", explains=False)]
    summary += f" The allocator has to empty its cache and retry {retries:,} times."
    tested = f"Start with {SEGMENTS} in the environment."
    intervention = Intervention({"release_memory": True}, "With expandable segments", tested, decisive=False)
    return [Hypothesis(summary, fix, where, (intervention,), key="gpu")]
