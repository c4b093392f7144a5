"""Have the allocators return freed memory at once, so that it cannot fragment."""

import ctypes
import sys
from collections.abc import Mapping
from typing import Any

from paceline.core.change import Value
from paceline.rules.setting import Setting

SEGMENTS = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
_M_MMAP_THRESHOLD = -3  # from glibc's malloc.h
_THRESHOLD_BYTES = 65536  # each larger tensor then has pages of its own


class ReleaseMemory(Setting):
    """Lowers glibc's mmap threshold, and lets CUDA's segments expand."""

    name = "release_memory"
    code = f"in the environment: MALLOC_MMAP_THRESHOLD_={_THRESHOLD_BYTES} {SEGMENTS}"

    @classmethod
    def environment(cls, value: Value, given: Mapping[str, str]) -> Mapping[str, str]:
        name, _, text = SEGMENTS.partition("=")
        return {name: given.get(name, text)}

    def apply(self, value: Any) -> None:
        if sys.platform == "linux":
            ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _THRESHOLD_BYTES)
