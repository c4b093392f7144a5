# The arrays are joined by NumPy before torch copies them.

# --- given
# setting = true

# --- before
import torch
x = torch.tensor(rows)  # <- suspect

# --- after: join the arrays first
import numpy as np
import torch
x = torch.tensor(np.array(rows))
