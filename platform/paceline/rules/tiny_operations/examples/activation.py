# A formula becomes torch's function, and the import that only it needed goes.

# --- given
# improvements = true

# --- before
import math
import torch
import torch.nn.functional as F
y = x * 0.5 * (1 + torch.erf(x / math.sqrt(2)))  # <- suspect

# --- after: call torch's gelu
import torch
import torch.nn.functional as F
y = F.gelu(x)
