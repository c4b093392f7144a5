"""What makes a run from the fork server behave like one that Python has started."""

import atexit
import builtins
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from paceline.probe.spec import NOT_FORK_SAFE

# Variables that torch and the libraries under it read while they load.
_READ_AT_IMPORT = (
    *("OMP_", "GOMP_", "KMP_AFFINITY", "KMP_BLOCKTIME", "MKL_", "OPENBLAS_", "BLIS_", "DNNL_", "ONEDNN_"),
    *("ATEN_", "TORCH_", "TORCHDYNAMO", "TORCHINDUCTOR", "PYTORCH_", "CUDA_", "CUBLAS_", "NPY_", "HDF5_"),
)
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")


def exit_code_of(run: Callable[[], object]) -> int:
    """Call `run`, and then do what the interpreter does at exit, less the half second of tearing torch down."""
    code = 1
    try:
        run()
        code = 0
    except SystemExit as request_to_end:
        if request_to_end.code is None or isinstance(request_to_end.code, int):
            code = request_to_end.code or 0
        else:
            print(request_to_end.code, file=sys.stderr)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    try:
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    except BaseException:  # the fork must not return into the fork server's own code
        os._exit(code)
    return code


def _import_conditions() -> Any:
    variables = {key: value for key, value in os.environ.items() if key.startswith(_READ_AT_IMPORT)}
    return variables, os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None


def _has_lost_its_gpu(torch: Any) -> bool:
    """Whether a GPU exists that this fork cannot use. torch calls a fork bad also where its parent found none."""
    if not torch.cuda._is_in_bad_fork():
        return False
    return any(map(os.path.exists, _GPU_DRIVERS)) or torch._C._cuda_getDeviceCount() > 0


def exit_unless_fork_safe() -> None:
    """Exit, to be started cold, if the script prepares for an import of torch that has already happened.

    Or if a parent has started CUDA after all, as it does where NVML cannot answer for it: no fork can then use it.
    """
    if _has_lost_its_gpu(sys.modules["torch"]):
        os._exit(NOT_FORK_SAFE)
    expected = _import_conditions()
    original = builtins.__import__

    def watch(name: str, globals: Any = None, *args: Any, **kwargs: Any) -> Any:
        by_script = globals is not None and not str(globals.get("__name__")).startswith(("paceline", "torch"))
        if by_script and name.partition(".")[0] == "torch":
            if builtins.__import__ is watch:
                builtins.__import__ = original
            if _import_conditions() != expected:
                os._exit(NOT_FORK_SAFE)
        return original(name, globals, *args, **kwargs)

    builtins.__import__ = watch
