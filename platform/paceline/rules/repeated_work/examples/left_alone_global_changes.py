# A variable that the function reads changes later.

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
        scale *= 2
