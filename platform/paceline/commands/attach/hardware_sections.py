"""The cores, memory, disk and GPUs of a training that `attach` observed, as a table and as JSON."""

from paceline.commands.attach.findings import Observation
from paceline.core.serial import Json
from paceline.report.sections import Column, Table
from paceline.storage.recording.snapshot import Snapshot

_BYTES_PER_MB = 2**20
_HOST_METRICS = (
    *("cpu_cores", "allowed_cpus", "quota_cores", "threads", "run_queue_cores", "steal_cores", "throttled_cores"),
    *("rss_bytes", "swap_bytes", "available_bytes", "major_faults_per_s", "disk_wait_share", "disk_read_bytes_per_s"),
    *("disk_write_bytes_per_s", "cpu_mhz", "cpu_temperature_c"),
)
_GPU_METRICS = ("utilization_percent", "memory_bytes", "clock_mhz", "power_watts", "temperature_c", "throttle_reasons")
# The table's rows: how each metric is worded. Bytes are shown in megabytes.
_HOST_ROWS = {
    "Cores": {
        "cpu_cores": "uses {:.1f}",
        "allowed_cpus": "may use {:g}",
        "quota_cores": "quota {:g}",
        "run_queue_cores": "waits for {:.2f}",
        "steal_cores": "stolen {:.2f}",
        "throttled_cores": "throttled {:.2f}",
    },
    "Threads": {"busy_threads": "{:g} busy", "threads": "{:.0f} in all"},
    "Memory": {"rss_bytes": "{:,.0f} MB", "swap_bytes": "{:,.0f} MB in swap"},
    "Disk": {
        "disk_wait_share": "waits {:.0%} of the time",
        "disk_read_bytes_per_s": "reads {:.1f} MB/s",
        "disk_write_bytes_per_s": "writes {:.1f} MB/s",
    },
}
_GPU_ROW = {
    "utilization_percent": "{:.0f}% in use",
    "clock_mhz": "at {:.0f} MHz",
    "max_clock_mhz": "of {:.0f} at most",
    "temperature_c": "{:.0f} C",
}


def host_fields(seen: Observation) -> Json:
    levels = {name: seen.snapshot.hardware.get(name) for name in _HOST_METRICS}
    return {**levels, "busy_threads": seen.busy_threads}


def gpu_fields(snapshot: Snapshot) -> list[Json]:
    gpus = []
    for gpu in snapshot.machine.gpus:
        levels = {name: snapshot.hardware.get(f"gpu_{gpu.index}_{name}") for name in _GPU_METRICS}
        gpus.append({"index": gpu.index, "name": gpu.name, "max_clock_mhz": gpu.max_clock_mhz, **levels})
    return gpus


def table(seen: Observation) -> Table:
    host = host_fields(seen)
    rows = [[title, _describe(host, wordings)] for title, wordings in _HOST_ROWS.items()]
    rows += [[f"GPU {gpu['index']}", _describe(gpu, _GPU_ROW)] for gpu in gpu_fields(seen.snapshot)]
    return Table([Column(), Column()], rows, show_titles=False, indent=2)


def _describe(levels: Json, wordings: dict[str, str]) -> str:
    parts = []
    for name, wording in wordings.items():
        level = levels[name]
        if level is not None:
            parts.append(wording.format(level / _BYTES_PER_MB if "bytes" in name else level))
    return ", ".join(parts) or "not measured"
