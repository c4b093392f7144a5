# A script that does not set the switch gets it below its imports.

# --- given
# setting = true

# --- before
import torch

# --- after: turn cudnn.benchmark on
import torch

torch.backends.cudnn.benchmark = True
