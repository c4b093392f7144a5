# This is not SiLU.

# --- given
# improvements = true

# --- left alone
import math
import torch
import torch.nn.functional as F
y = x * torch.sigmoid(1.702 * x)  # <- suspect
