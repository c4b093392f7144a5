"""Python's way into the simulated GPU. README.md says what that is."""

import os
import subprocess
from pathlib import Path

from support import PRELUDE, ROOT, SGD

CUDA_BIN = ROOT / ".venv" / "cuda" / "bin"
IS_BUILT = (CUDA_BIN.parent / "simulated_gpu" / "libsimulated_operators.so").exists()

# The usual start of a script, on the GPU. `launch(seconds)` queues a kernel of that length.
ON_GPU = "import time\nfrom kernels import launch\n" + PRELUDE + "x, y, model = x.cuda(), y.cuda(), model.cuda()\n"
ON_GPU += "update.__defaults__ = (x, y)\n" + SGD
_KERNELS = """
import torch
def launch(seconds):
    torch._C._cuda_sleep(int(seconds * 1e9))
"""


def environment(folder, cards="fast", values=False, **more):
    """That of a machine with these cards, which keeps its state in `folder`."""
    (site := Path(folder) / "site-packages").mkdir(exist_ok=True)  # so that its lines are not taken for the user's
    (site / "kernels.py").write_text(_KERNELS)
    settings = {
        "SIMULATED_GPUS": cards,
        "SIMULATED_GPU_VALUES": str(int(values)),
        "SIMULATED_GPU_STATE": str(Path(folder) / f"cards-{cards}"),
        "PYTHONPATH": str(site),
    }
    listing = subprocess.check_output([Path(__file__).with_name("simulate"), "env", "-0"], env=os.environ | settings)
    return dict(os.fsdecode(entry).split("=", 1) for entry in listing.split(b"\0") if entry) | more
