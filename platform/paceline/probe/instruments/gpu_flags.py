"""The switches of a training on a GPU that hold for the whole process, and the lines that set them."""

import os
from dataclasses import dataclass

from paceline.core.values import Location
from paceline.probe import frames
from paceline.probe.events import Reading
from paceline.probe.plugins import Instrument

BLOCKING_VARIABLES = ("CUDA_LAUNCH_BLOCKING", "HIP_LAUNCH_BLOCKING", "AMD_SERIALIZE_KERNEL")


@dataclass(frozen=True, kw_only=True)
class Flags(Reading):
    """Whether cuDNN autotunes, and whether launches block."""

    kind = "gpu_flags"
    autotunes: bool = False
    autotuning_site: Location | None = None
    blocking: str | None = None  # the variable that makes launches block
    blocking_site: Location | None = None  # None if it comes from the shell


class GpuFlags(Instrument):
    """Records the flags whenever they have changed."""

    name = "gpu_flags"
    _last: tuple[bool, str | None] | None = None

    def read(self) -> Flags | None:
        if self.probe.gpu is None:
            return None
        autotunes = bool(self.torch.backends.cudnn.benchmark)
        blocking = next((name for name in BLOCKING_VARIABLES if os.environ.get(name, "0") not in ("0", "")), None)
        if self._last == (autotunes, blocking):
            return None
        self._last = autotunes, blocking
        return Flags(
            autotunes=autotunes,
            autotuning_site=frames.find(r"cudnn\.benchmark *=(?!=)", r"\bbenchmark *= *True"),
            blocking=blocking,
            blocking_site=frames.find(blocking) if blocking else None,
        )
