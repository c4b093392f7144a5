# The value is random.

# --- given
# hypothesis.speculative = true

# --- left alone
import torch
def table(size):
    return torch.randn(size)
for step in range(9000):
    codes = table(size)  # <- suspect
    optimizer.step()  # <- update
