# The product moves into torch; or NumPy's threads are limited before it loads.

# --- given
# interventions = [{blas_threads = 1}]

# --- before
import numpy as np
import torch

x = torch.from_numpy(batch @ projection)  # <- suspect

# --- after: multiply in torch, not in NumPy
import numpy as np
import torch

x = torch.from_numpy(batch) @ torch.from_numpy(projection)

# --- after: limit NumPy's threads to 1
import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # before the libraries load

import numpy as np
import torch

x = torch.from_numpy(batch @ projection)
