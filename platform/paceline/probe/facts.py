"""What a process reports about itself once: versions, thread pools, devices."""

import os
import re
import sys
from typing import Any

import torch

from paceline.core.patching import borrow
from paceline.probe.events import OnGpu, Pool, Process
from paceline.probe.spec import THREAD_VARIABLES, Spec

_LIBRARIES = ("torch", "numpy", "pandas", "h5py", "lightning", "pytorch_lightning", "transformers")


def ranks() -> int | None:
    """The size of this process's job; None if it has joined none."""
    joined = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_world_size() if joined else None


def rank() -> int | None:
    text = str(torch.distributed.get_rank()) if ranks() else os.environ.get("RANK", "")
    return int(text) if text.isdecimal() else None


def of_process(spec: Spec) -> Process:
    versions = {"python": sys.version.split()[0]}
    for name in _LIBRARIES:
        version = getattr(sys.modules.get(name), "__version__", None)
        if version:
            versions[name] = str(version)
    try:
        pools = borrow("threadpoolctl", spec.libraries).threadpool_info()
    except ImportError:
        pools = []
    gpus = []
    if torch.cuda.is_initialized():  # asking any earlier would create a CUDA context
        versions["cuda"] = str(torch.version.cuda)
        for index in range(torch.cuda.device_count()):
            device = torch.cuda.get_device_properties(index)
            gpus.append({"name": device.name, "uuid": str(getattr(device, "uuid", "")) or None})
    return Process(
        pid=os.getpid(),
        rank=rank(),
        ranks=ranks(),
        versions=versions,
        interop_threads=torch.get_num_interop_threads(),
        pools=tuple(Pool(pool["internal_api"], pool["num_threads"], _owner(pool["filepath"])) for pool in pools),
        thread_variables={name: os.environ[name] for name in THREAD_VARIABLES if name in os.environ},
        niceness=os.nice(0) if hasattr(os, "nice") else None,
        gpus=tuple(gpus),
    )


def _owner(path: str) -> str | None:
    """The installed package in which a shared library lies."""
    found = re.search(r"-packages[/\\]([A-Za-z_]+)", path)
    return found[1] if found else None


def of_gpu(device: Any) -> OnGpu:
    if device is None:
        return OnGpu(uuid=None)
    uuid = getattr(torch.cuda.get_device_properties(device), "uuid", None)
    return OnGpu(index=device.index, uuid=str(uuid) if uuid else None)


def used_gpus() -> tuple[int, ...]:
    """The GPUs on which this process has ever held memory."""
    indices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    return tuple(index for index in indices if torch.cuda.max_memory_reserved(index))


def peak_rss_bytes() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def parameters_of(source: Any) -> list[Any]:
    """The parameters of an optimizer or a module."""
    if isinstance(source, torch.nn.Module):
        return [weight for weight in torch.nn.Module.parameters(source) if not torch.nn.parameter.is_lazy(weight)]
    return [weight for group in source.param_groups for weight in group["params"]]
