# Another function writes into an input.

# --- given
# hypothesis.speculative = true

# --- left alone
import torch
def table(size):
    return torch.arange(size) * scale
for step in range(9000):
    codes = table(size)  # <- suspect
    optimizer.step()  # <- update
    widen(scale)
def widen(factors):
    factors[0] = 2
