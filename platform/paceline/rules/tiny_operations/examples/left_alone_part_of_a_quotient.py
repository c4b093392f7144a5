# It contains the text of SiLU, but divides by x.

# --- given
# improvements = true

# --- left alone
import math
import torch
import torch.nn.functional as F
y = 1 / x * torch.sigmoid(x)  # <- suspect
