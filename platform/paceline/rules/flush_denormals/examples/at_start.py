# The call is added below the imports.

# --- given
# setting = true

# --- before
import torch

train()

# --- after: flush subnormal numbers
import torch

torch.set_flush_denormal(True)

train()
