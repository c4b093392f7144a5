"""Read the CPU quota, throttling and memory limit of a process's control group, in cgroup versions 1 and 2."""

import os
from pathlib import Path

# Each under its name in version 2, then in version 1.
_MEMORY_LIMIT_FILES = ("memory.max", "memory.limit_in_bytes")
_MEMORY_USAGE_FILES = ("memory.current", "memory.usage_in_bytes")
_PAGE_CACHE_COUNTERS = ("active_file", "inactive_file")
_KERNEL_FILE_BYTES = 16384  # more than the files that Paceline reads hold


def usable_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def read_text(path: str | Path) -> str:
    """Read a small file in /proc or /sys. It is empty if the kernel does not offer it, or its process has gone."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(_KERNEL_FILE_BYTES).decode(errors="replace")
    except OSError:
        return ""


class CpuGroup:
    """The CPU controller of a process's control group, and those of the group's ancestors."""

    def __init__(self, pid: int, root: Path = Path("/")) -> None:
        self._folders = _group_folders(pid, root, "cpu")

    def read(self) -> tuple[float | None, float | None]:
        """Return the tightest quota in cores, and the seconds for which its group has been throttled."""
        if not self._folders:
            return None, None
        quotas = []
        for folder in self._folders:
            cores = _quota_cores(folder)
            if cores is not None:
                quotas.append((cores, folder))
        if not quotas:
            return None, _throttled_seconds(self._folders[0])
        cores, folder = min(quotas)
        return cores, _throttled_seconds(folder)


class MemoryGroup:
    """The memory controller of a process's control group, and those of the group's ancestors."""

    def __init__(self, pid: int, root: Path = Path("/")) -> None:
        self._folders = _group_folders(pid, root, "memory")

    def read(self, total_bytes: int, available_bytes: int) -> tuple[int, int]:
        """Lower the machine's total and available memory to what the groups' limits allow."""
        for folder in self._folders:
            limit = _read_number(folder, _MEMORY_LIMIT_FILES)
            used = _read_number(folder, _MEMORY_USAGE_FILES)
            if limit is None or used is None or limit >= total_bytes + used:
                continue
            total_bytes = min(total_bytes, limit)
            # Cached files count as used, but the kernel drops them when memory is needed.
            available_bytes = min(available_bytes, limit - used + _page_cache_bytes(folder))
        return total_bytes, max(0, available_bytes)


def _read_counters(path: Path) -> dict[str, str]:
    return dict(line.split()[:2] for line in read_text(path).splitlines())


def _read_number(folder: Path, file_names: tuple[str, ...]) -> int | None:
    for name in file_names:
        text = read_text(folder / name).strip()
        if text.isdigit():
            return int(text)
    return None


def _page_cache_bytes(folder: Path) -> int:
    counters = _read_counters(folder / "memory.stat")
    # In version 1, only the counters named total_* include the groups below.
    return sum(int(counters.get(f"total_{name}", counters.get(name, "0"))) for name in _PAGE_CACHE_COUNTERS)


def _throttled_seconds(folder: Path) -> float | None:
    counters = _read_counters(folder / "cpu.stat")
    if "throttled_usec" in counters:
        return int(counters["throttled_usec"]) / 1e6
    if "throttled_time" in counters:
        return int(counters["throttled_time"]) / 1e9
    return None


def _quota_cores(folder: Path) -> float | None:
    # Version 2 has the quota and its period in one file, and version 1 in two.
    numbers = read_text(folder / "cpu.max").split() or read_text(folder / "cpu.cfs_quota_us").split()
    if not numbers or numbers[0] in ("max", "-1"):
        return None
    numbers += read_text(folder / "cpu.cfs_period_us").split()
    return int(numbers[0]) / int(numbers[1])


def _group_folders(pid: int, root: Path, controller: str) -> list[Path]:
    """List the folders of the process's group and of its ancestors, innermost first."""
    group_of_controller = {}
    for line in read_text(root / f"proc/{pid}/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        group_of_controller.update(dict.fromkeys(controllers.split(","), path))
    # On a hybrid system the version 1 controller is the one in force. The line of version 2 names no controller.
    is_version_1 = controller in group_of_controller
    group = group_of_controller.get(controller if is_version_1 else "")
    if group is None:
        return []
    wanted_type = "cgroup" if is_version_1 else "cgroup2"
    for line in (root / "proc/self/mountinfo").read_text().splitlines():
        fields = line.split()
        if fields[-3] != wanted_type:
            continue
        if is_version_1 and controller not in fields[-1].split(","):
            continue
        mounted_group, mount_point = fields[3:5]
        # A container sees its own group at the top of the mount.
        inside = Path(group).relative_to(mounted_group) if Path(group).is_relative_to(mounted_group) else Path()
        folders = [root / mount_point.lstrip("/") / part for part in (inside, *inside.parents)]
        return [folder for folder in folders if (folder / f"{controller}.stat").exists()]
    return []
