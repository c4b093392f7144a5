"""Make torch.cuda.empty_cache() do nothing."""

from typing import Any

from paceline.core.patching import wrap
from paceline.probe.events import OnGpu
from paceline.rules.setting import Setting


class KeepGpuCache(Setting):
    """Lets the caching allocator keep its blocks."""

    name = "keep_gpu_cache"
    code = "remove torch.cuda.empty_cache() from the loop"
    needs = OnGpu, "it trained on no GPU"

    def apply(self, value: Any) -> None:
        for owner in (self.torch.cuda, self.torch.cuda.memory, getattr(self.torch, "accelerator", None)):
            if hasattr(owner, "empty_cache"):
                wrap(owner, "empty_cache")(lambda original: lambda: None)
