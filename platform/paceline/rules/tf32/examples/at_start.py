# A script that does not choose gets the call below its imports.

# --- given
# setting = true

# --- before
import torch

# --- after: let float32 products use TF32
import torch

torch.set_float32_matmul_precision("high")
