# Writing into the result would spoil the shared value.

# --- given
# hypothesis.speculative = true

# --- left alone
import torch
def table(size):
    return torch.arange(size) * scale
for step in range(9000):
    codes = table(size)  # <- suspect
    optimizer.step()  # <- update
    if step == 5000:
        codes[0] = 1
