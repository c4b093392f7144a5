# A pure call is moved out of the loop.

# --- given
# hypothesis.speculative = true

# --- before
import torch
def table(size):
    return torch.arange(size) * scale
for step in range(9000):
    codes = table(size)  # <- suspect
    optimizer.step()  # <- update

# --- after: compute it once, before the loop
import torch
def table(size):
    return torch.arange(size) * scale
codes = table(size)
for step in range(9000):
    optimizer.step()
