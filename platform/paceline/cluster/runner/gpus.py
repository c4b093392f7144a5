"""GPU readings through NVML. Any one of them may be unsupported; it is then missing, not zero."""

import json
import subprocess
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import pynvml

from paceline.storage.recording.info import Gpu

_LIST_DEVICES = """
import json, torch
print(json.dumps([str(torch.cuda.get_device_properties(n).uuid) for n in range(torch.cuda.device_count())]))
"""


@dataclass(frozen=True)
class Card:
    """A model of GPU that a node has."""

    model: str | None
    uuid: str | None = None  # of one such, if the node has other models too


def _query(*readers: Callable[[], Any]) -> Any:
    """Return the result of the first reader that this driver supports, or None."""
    for reader in readers:
        try:
            return reader()
        except (pynvml.NVMLError, AttributeError):  # an old driver, or old bindings
            continue
        except UnicodeDecodeError as error:  # some drivers under WSL give a name that is no UTF-8
            return error.object.decode(errors="replace")
    return None


def _read(device: Any) -> dict[str, float | None]:
    return {
        "utilization_percent": _query(lambda: pynvml.nvmlDeviceGetUtilizationRates(device).gpu),
        "memory_bytes": _query(lambda: pynvml.nvmlDeviceGetMemoryInfo(device).used),
        "clock_mhz": _query(lambda: pynvml.nvmlDeviceGetClockInfo(device, pynvml.NVML_CLOCK_SM)),
        "memory_clock_mhz": _query(lambda: pynvml.nvmlDeviceGetClockInfo(device, pynvml.NVML_CLOCK_MEM)),
        "power_watts": _query(lambda: pynvml.nvmlDeviceGetPowerUsage(device) / 1000),
        "temperature_c": _query(
            lambda: pynvml.nvmlDeviceGetTemperatureV(device, pynvml.NVML_TEMPERATURE_GPU),
            lambda: pynvml.nvmlDeviceGetTemperature(device, pynvml.NVML_TEMPERATURE_GPU),
        ),
        "throttle_reasons": _query(
            lambda: pynvml.nvmlDeviceGetCurrentClocksEventReasons(device),
            lambda: pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(device),
        ),
    }


def _describe(index: int, device: Any) -> Gpu:
    return Gpu(
        index=index,
        name=_query(lambda: pynvml.nvmlDeviceGetName(device)),
        uuid=_query(lambda: pynvml.nvmlDeviceGetUUID(device)),
        memory_bytes=_query(lambda: pynvml.nvmlDeviceGetMemoryInfo(device).total),
        max_clock_mhz=_query(lambda: pynvml.nvmlDeviceGetMaxClockInfo(device, pynvml.NVML_CLOCK_SM)),
        power_limit_watts=_query(lambda: pynvml.nvmlDeviceGetEnforcedPowerLimit(device) / 1000),
        default_power_limit_watts=_query(lambda: pynvml.nvmlDeviceGetPowerManagementDefaultLimit(device) / 1000),
        driver=_query(pynvml.nvmlSystemGetDriverVersion),
    )


def _processes_on(device: Any) -> set[int]:
    return {process.pid for process in _query(lambda: pynvml.nvmlDeviceGetComputeRunningProcesses(device)) or ()}


class Gpus:
    """This machine's NVIDIA GPUs, by NVML's numbers. There are none if NVML is missing."""

    def __init__(self) -> None:
        _query(pynvml.nvmlInit)
        self._devices = {}
        for index in range(_query(pynvml.nvmlDeviceGetCount) or 0):
            try:
                self._devices[index] = pynvml.nvmlDeviceGetHandleByIndex(index)
            except pynvml.NVMLError:  # a device that this user may not open
                continue

    def describe(self) -> tuple[Gpu, ...]:
        return tuple(_describe(index, device) for index, device in self._devices.items())

    def used_by(self, pids: Collection[int]) -> list[int]:
        """List the devices on which these processes hold memory. In a container NVML knows them by other pids."""
        return [index for index, device in self._devices.items() if set(pids) & _processes_on(device)]

    def read(self) -> dict[str, float | None]:
        return {
            f"gpu_{index}_{name}": value
            for index, device in self._devices.items()
            for name, value in _read(device).items()
        }


def visible_cards(python: str, environment: Mapping[str, str]) -> tuple[Card, ...]:
    """Return the models of GPU that a process with this environment can use."""
    gpus = Gpus().describe()
    if len({gpu.name for gpu in gpus}) > 1:
        # NVML ignores CUDA_VISIBLE_DEVICES, and numbers unlike cards in another order than CUDA. So torch is asked.
        visible: list[Gpu] = []
        for uuid in _uuids_seen_by_torch(python, environment):
            visible += [gpu for gpu in gpus if str(gpu.uuid).endswith(uuid)]
        if visible:
            gpus = tuple(visible)
    first_uuid_by_model = {gpu.name: gpu.uuid for gpu in reversed(gpus)}
    is_mixed = len(first_uuid_by_model) > 1
    return tuple(Card(model, uuid if is_mixed else None) for model, uuid in first_uuid_by_model.items())


def _uuids_seen_by_torch(python: str, environment: Mapping[str, str]) -> list[str]:
    result = subprocess.run([python, "-c", _LIST_DEVICES], env=environment, capture_output=True, text=True, cwd="/")
    if result.returncode != 0:
        return []
    return list(json.loads(result.stdout.splitlines()[-1]))
