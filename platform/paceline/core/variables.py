"""The environment variables that shape a training's speed, and those that say which GPUs it may use."""

import contextlib
import os
import re
from collections.abc import Iterator

# ROCm reads the second before the first, and takes an empty list for no list.
NO_GPUS = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}

# The variables of the libraries beneath torch, which can change how fast it runs.
AFFECTS_SPEED = re.compile(
    r"(OMP|GOMP|KMP|MKL|OPENBLAS|BLIS|DNNL|ONEDNN|ATEN|MALLOC|PYTORCH|TORCH|TORCHDYNAMO|TORCHINDUCTOR|TRITON"
    r"|CUDA|CUBLAS|CUBLASLT|CUDNN|NVIDIA|NCCL|GLOO|HIP|HSA|ROCBLAS|MIOPEN|RCCL|AMD_SERIALIZE|DISABLE_ADDMM)_"
    r"|(VECLIB_MAXIMUM|NUMEXPR_NUM)_THREADS$"
)
# Of those, the ones that describe one machine or its container image.
OF_ONE_MACHINE = re.compile(r"_(HOME|PATH|DIR|DIRECTORY|ROOT|FILE|VERSION|VISIBLE_DEVICES|CAPABILITIES)$|_REQUIRE_")

_ASK_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"


@contextlib.contextmanager
def without_starting_cuda() -> Iterator[None]:
    """Have NVML answer `torch.cuda.is_available()`. Otherwise that call starts CUDA, and the process cannot fork."""
    before = os.environ.get(_ASK_NVML)
    os.environ[_ASK_NVML] = "1"
    try:
        yield
    finally:
        if before is None:
            del os.environ[_ASK_NVML]
        else:
            os.environ[_ASK_NVML] = before
