# An in-place method would spoil the shared value.

# --- given
# hypothesis.speculative = true

# --- left alone
import torch
def table(size):
    return torch.arange(size) * scale
for step in range(9000):
    codes = table(size)  # <- suspect
    optimizer.step()  # <- update
    codes.mul_(2)
